"""Random sets of libraries, which need each other and define the same symbols."""

import subprocess

FOLDERS = ["a", "b", "c"]
NAMES = [f"lib{number}.so" for number in range(6)]
SYMBOLS = [f"symbol{number}" for number in range(5)]
VERSIONS = ["V1", "V2"]

# Each call is followed by more work, because ld.so tells the caller by the return address.
COMMON = """
    extern void *dlopen(const char*, int), *dlsym(void*, const char*);
    extern int puts(const char*);
    static void* open(const char* name, int flags) {{
      void* volatile handle = dlopen(name, flags);
      return handle;
    }}
    static void* find(void* handle, const char* name) {{
      void* volatile address = dlsym(handle, name);
      return address;
    }}
    static void report(void) {{ {report} }}
    __attribute__((section(".library"), used)) static void* library[] = {{open, find, report}};
    __attribute__((constructor)) static void construct(void) {{ puts("constructs {label}"); }}
"""


def link(path, source, *flags, compiler="gcc"):
    command = [compiler, "-shared", "-fPIC", "-nostdlib", "-w", "-xc", "-", "-o", path]
    subprocess.run([*command, "-Wl,--no-as-needed", *flags], input=source, text=True, check=True)


def folder_list(random, root):
    """As for an RPATH, in each of its spellings."""
    starts = [f"{root}/", "$ORIGIN/../", "${ORIGIN}/../"]
    folders = random.sample([*FOLDERS, "absent"], random.randint(1, 4))
    return ":".join(random.choice(starts) + folder for folder in folders)


def definitions(random, label, is_versioned):
    """Returns the symbols, and their source."""
    symbols, source = random.sample(SYMBOLS, random.randint(1, 3)), ""
    for symbol in symbols:
        source += f'const char* {symbol}(void) {{ return "{symbol} of {label}"; }}\n'
        if is_versioned and random.random() < 0.5:
            source += f'const char* old_{symbol}(void) {{ return "old {symbol} of {label}"; }}\n'
            source += f'__asm__(".symver old_{symbol}, {symbol}@V1");\n'
    return symbols, source


def write_library(random, root, path, earlier, compiler):
    label = str(path.relative_to(root))
    is_versioned = random.random() < 0.3
    defined, source = definitions(random, label, is_versioned)
    flags = ["-Wl,--section-start=.library=0x100000"]
    flags.append(f"-Wl,--hash-style={random.choice(['gnu', 'sysv'])}")
    if path.name in NAMES[1::3]:  # As in torch for Arm, its first address is not 0.
        flags.append("-Wl,-Ttext-segment=0xc0000")
    if is_versioned:
        script = root / "versions"
        script.write_text(f"V1 {{ local: old_*; }}; V2 {{ global: {'; '.join(defined)}; }} V1;")
        flags.append(f"-Wl,--version-script={script}")

    report = ""
    for symbol in random.sample(SYMBOLS, 3):
        if symbol not in defined:
            weak = "__attribute__((weak))" if random.random() < 0.9 else ""
            source += f"{weak} const char* {symbol}(void);\n"
        report += (
            f'{{ const char* (*volatile f)(void) = {symbol}; puts(f ? f() : "no {symbol}"); }}'
        )
    if random.random() < 0.1:
        source += "void only_for_lazy_binding(void);\n"
        source += "void never_called(void) { only_for_lazy_binding(); }\n"

    for needed in random.sample(earlier, min(len(earlier), random.randint(0, 3))):
        flags += [f"-L{needed.parent}", f"-l:{needed.name}"]
    if random.random() < 0.1:  # perhaps a cycle
        link(root / "stub.so", "", f"-Wl,-soname,{random.choice(NAMES)}", compiler=compiler)
        flags.append(f"-Wl,{root}/stub.so")
    if random.random() < 0.8:
        flags.append(f"-Wl,-soname,{path.name}")
    if random.random() < 0.75:
        tags = random.choice(["--enable-new-dtags", "--disable-new-dtags"])
        flags.append(f"-Wl,{tags},-rpath,{folder_list(random, root)}")
    source += COMMON.format(report=report, label=label)
    link(path, source, *flags, "-lc", "-ldl", compiler=compiler)


def generate(random, root, compiler="gcc"):
    """Returns the paths of the files. One name may be in several folders."""
    paths, decoys = [], []
    for folder in FOLDERS:
        (root / folder).mkdir()
    for name in NAMES:
        earlier = list(paths)
        first, second, third = (root / folder / name for folder in random.sample(FOLDERS, 3))
        for path in [first, second][: random.randint(1, 2)]:
            write_library(random, root, path, earlier, compiler)
            paths.append(path)
        if random.random() < 0.3:
            decoys.append((third, first))
    for path, original in decoys:
        contents = original.read_bytes()
        kind = random.choice(["link", "for RISC-V", "for RISC-V", "text"])
        if kind == "link":
            path.symlink_to(original)
        else:
            path.write_bytes(
                contents[:18] + b"\xf3" + contents[19:] if "RISC-V" in kind else b"x" * 99
            )
    return paths + [path for path, _ in decoys if path.is_symlink()]
