// All that the loader must know of the processor. No other file names one.
#pragma once

#include <elf.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>

namespace torch_deploy::loader {

// The registers of a thread that a signal has interrupted, as a system call uses them. The result
// lies in the register of the number, or in that of the first argument.
struct Registers {
  explicit Registers(const ucontext_t& context);
  // Has the thread make the call that it has just returned from again.
  static void Repeat(ucontext_t& context, long number, uintptr_t first_argument);

  uintptr_t next_instruction, stack_pointer;
  long number, result;
  uintptr_t arguments[6];
};

#if defined(__x86_64__)

constexpr char kProcessorName[] = "x86-64";
constexpr Elf64_Half kMachine = EM_X86_64;
constexpr size_t PageSize() { return 4096; }

constexpr const char* kMultiarchFolders[] = {"/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu"};
// The flags of its libraries in ld.so's cache.
constexpr int32_t kCacheFlags = 0x303;
// DT_X86_64_PLT, of -z mark-plt. It lets ld.so rewrite code that a shadow does not have.
constexpr int64_t kCodeRewritingTag = 0x70000000;
// See linking/tensor_memory.h.
constexpr bool kTorchHasOwnAllocator = false;

enum RelocationType : uint32_t {
  kNoRelocation = R_X86_64_NONE,
  kAbsolute = R_X86_64_64,
  kRelative = R_X86_64_RELATIVE,
  kIndirect = R_X86_64_IRELATIVE,
  kDataSlot = R_X86_64_GLOB_DAT,
  kJumpSlot = R_X86_64_JUMP_SLOT,
  kTlsModule = R_X86_64_DTPMOD64,
  kTlsOffset = R_X86_64_DTPOFF64,
  kStaticTlsOffset = R_X86_64_TPOFF64,
  kTlsDescriptor = R_X86_64_TLSDESC,
};

// Jumps to `target`, with `context` as the first floating-point argument.
struct [[gnu::packed]] ThunkCode {
  uint8_t endbr64[4] = {0xf3, 0x0f, 0x1e, 0xfa};
  uint8_t mov_context_to_r11[2] = {0x49, 0xbb};
  void* context;
  uint8_t movq_r11_to_xmm0[5] = {0x66, 0x49, 0x0f, 0x6e, 0xc3};
  uint8_t mov_target_to_r11[2] = {0x49, 0xbb};
  void* target;
  uint8_t jmp_r11[3] = {0x41, 0xff, 0xe3};
};

#define TORCH_DEPLOY_ENTRY_CODE "endbr64\n"

// Calls `before` with the first argument, and jumps to the function that it returns.
#define TORCH_DEPLOY_DETOUR_CODE(before) \
  "push %rdi; push %rsi; push %rdx\n"    \
  "call " #before                        \
  "\n"                                   \
  "pop %rdx; pop %rsi; pop %rdi\n"       \
  "jmp *%rax\n"

// Calls vfork() with no frame. `before` takes the return address. `after` takes the result, and
// returns both.
#define TORCH_DEPLOY_VFORK_CODE(before, after) \
  "pop %rdi\n"                                 \
  "call " #before                              \
  "\n"                                         \
  "call vfork@PLT\n"                           \
  "mov %eax, %edi\n"                           \
  "call " #after                               \
  "\n"                                         \
  "jmp *%rdx\n"

// The function of a TLS descriptor whose second word is the offset from the thread pointer.
#define TORCH_DEPLOY_STATIC_TLS_CODE "mov 8(%rax), %rax; ret\n"

inline uintptr_t ThreadPointer() {
  uintptr_t pointer;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

constexpr std::string_view kSystemCallCode = "\x0f\x05";
constexpr bool kResultReplacesFirstArgument = false;

inline Registers::Registers(const ucontext_t& context) {
  const greg_t* const all = context.uc_mcontext.gregs;
  next_instruction = all[REG_RIP];
  stack_pointer = all[REG_RSP];
  number = result = all[REG_RAX];
  uintptr_t* argument = arguments;
  for (const int each : {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9}) {
    *argument++ = all[each];
  }
}

inline void Registers::Repeat(ucontext_t& context, long number, uintptr_t) {
  context.uc_mcontext.gregs[REG_RAX] = number;
  context.uc_mcontext.gregs[REG_RIP] -= kSystemCallCode.size();
}

#elif defined(__aarch64__)  // The same names, with the same meanings.

constexpr char kProcessorName[] = "aarch64";
constexpr Elf64_Half kMachine = EM_AARCH64;
// 4, 16 or 64 KiB, as the kernel was built.
inline size_t PageSize() { return getpagesize(); }

constexpr const char* kMultiarchFolders[] = {"/lib/aarch64-linux-gnu",
                                             "/usr/lib/aarch64-linux-gnu"};
constexpr int32_t kCacheFlags = 0xa03;
constexpr int64_t kCodeRewritingTag = DT_NULL;  // There is none.
constexpr bool kTorchHasOwnAllocator = true;

enum RelocationType : uint32_t {
  kNoRelocation = R_AARCH64_NONE,
  kAbsolute = R_AARCH64_ABS64,
  kRelative = R_AARCH64_RELATIVE,
  kIndirect = R_AARCH64_IRELATIVE,
  kDataSlot = R_AARCH64_GLOB_DAT,
  kJumpSlot = R_AARCH64_JUMP_SLOT,
  kTlsModule = R_AARCH64_TLS_DTPMOD,
  kTlsOffset = R_AARCH64_TLS_DTPREL,
  kStaticTlsOffset = R_AARCH64_TLS_TPREL,
  kTlsDescriptor = R_AARCH64_TLSDESC,
};

struct ThunkCode {
  uint32_t bti_c = 0xd503245f;
  uint32_t ldr_context_to_d0 = 0x5c000060;
  uint32_t ldr_target_to_x16 = 0x58000090;
  uint32_t br_x16 = 0xd61f0200;
  void* context;
  void* target;
};

#define TORCH_DEPLOY_ENTRY_CODE "hint 34\n"  // bti c

#define TORCH_DEPLOY_DETOUR_CODE(before)            \
  "stp x0, x1, [sp, -32]!; stp x2, x30, [sp, 16]\n" \
  "bl " #before                                     \
  "\n"                                              \
  "mov x16, x0\n"                                   \
  "ldp x2, x30, [sp, 16]; ldp x0, x1, [sp], 32\n"   \
  "br x16\n"

#define TORCH_DEPLOY_VFORK_CODE(before, after) \
  "mov x0, x30\n"                              \
  "bl " #before                                \
  "\n"                                         \
  "bl vfork\n"                                 \
  "bl " #after                                 \
  "\n"                                         \
  "ret x1\n"

#define TORCH_DEPLOY_STATIC_TLS_CODE "ldr x0, [x0, 8]; ret\n"

inline uintptr_t ThreadPointer() { return reinterpret_cast<uintptr_t>(__builtin_thread_pointer()); }

constexpr std::string_view kSystemCallCode("\x01\x00\x00\xd4", 4);  // svc 0
constexpr bool kResultReplacesFirstArgument = true;

inline Registers::Registers(const ucontext_t& context) {
  const mcontext_t& all = context.uc_mcontext;
  next_instruction = all.pc;
  stack_pointer = all.sp;
  number = all.regs[8];
  result = all.regs[0];
  for (size_t index = 0; index < std::size(arguments); ++index) arguments[index] = all.regs[index];
}

inline void Registers::Repeat(ucontext_t& context, long, uintptr_t first_argument) {
  context.uc_mcontext.regs[0] = first_argument;
  context.uc_mcontext.pc -= kSystemCallCode.size();
}

#else
#error "The loader runs on x86-64 and aarch64 only."
#endif

}  // namespace torch_deploy::loader

// Declares and defines a function whose body is one of the _CODE macros above.
#define TORCH_DEPLOY_ASSEMBLY_FUNCTION(name, code)                                     \
  extern "C" [[gnu::visibility("hidden")]] void name();                                \
  asm(".pushsection .text; .balign 16\n"                                               \
      ".globl " #name "; .hidden " #name "\n" #name ":\n" TORCH_DEPLOY_ENTRY_CODE code \
      ".popsection\n")
