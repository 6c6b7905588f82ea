"""The flags of nvcc and hipcc: torch's own, and those for the GPU targets.

Targets are spelled as TORCH_CUDA_ARCH_LIST and PYTORCH_ROCM_ARCH allow.
Only the spelling is checked here. The compiler says which numbers it knows.
"""

load("//rules/private/common:flags.bzl", "split_list")

_FAMILIES = {
    "Ada": ["8.9+PTX"],
    "Ampere": ["8.0", "8.6+PTX"],
    "Ampere+Tegra": ["8.7"],
    "Blackwell": ["10.0", "10.3", "12.0", "12.1+PTX"],
    "Blackwell+Tegra": ["11.0"],
    "Hopper": ["9.0+PTX"],
    "Maxwell": ["5.0", "5.2+PTX"],
    "Pascal": ["6.0", "6.1+PTX"],
    "Turing": ["7.5+PTX"],
    "Volta": ["7.0+PTX"],
}

def _fail_cuda(name):
    fail(("Unknown CUDA architecture {} in cuda_archs. Choose from those of your nvcc, such as " +
          "7.5, 8.0, 8.6, 8.9, 9.0, 9.0a, 10.0, 10.0f, 12.0, sm_90, compute_90 or 8.6+PTX, " +
          "or from: {}.").format(repr(name), ", ".join(_FAMILIES)))

def _cuda_number(name):
    """Turns 9.0a and sm_90a into 90a."""
    number = name.removesuffix("+PTX").removeprefix("sm_").removeprefix("compute_")
    digits = number[:-1] if number.endswith(("a", "f")) else number
    major, dot, minor = digits.partition(".")
    if not dot:
        major, minor = digits[:-1], digits[-1:]
    if not major.isdigit() or not minor.isdigit() or len(minor) != 1:
        _fail_cuda(name)
    return number.replace(".", "")

def _cuda_names(words):
    return [name for word in words for name in _FAMILIES.get(word, [word])]

def cuda_architectures(flag, own):
    """Returns those of a target's `own` whose number the flag has too, or without any, the flag's."""
    flagged = _cuda_names(split_list(flag) or [flag])
    numbers = [_cuda_number(name).rstrip("af") for name in flagged]
    return [name for name in _cuda_names(own) if _cuda_number(name).rstrip("af") in numbers] if own else flagged

def nvcc_flags(names):
    """Returns nvcc's flags.

    Args:
      names: from cuda_architectures.

    Returns:
      A list. Its targets are sorted, so that each spelling of one choice gives the same actions.
    """
    flags = {}
    for name in names:
        number = _cuda_number(name)
        if not name.startswith("compute_"):
            flags["-gencode=arch=compute_{0},code=sm_{0}".format(number)] = None
        if name.startswith("compute_") or name.endswith("+PTX"):
            flags["-gencode=arch=compute_{0},code=compute_{0}".format(number)] = None
    return sorted(flags) + [
        "--expt-relaxed-constexpr",
        "--extended-lambda",
        "-D__CUDA_NO_HALF_OPERATORS__",
        "-D__CUDA_NO_HALF_CONVERSIONS__",
        "-D__CUDA_NO_HALF2_OPERATORS__",
        "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    ]

def _rocm_number(name):
    """Turns gfx90a:xnack+ into gfx90a."""
    if not name.startswith("gfx") or not name[3:].replace(":", "").replace("+", "").replace("-", "").isalnum():
        fail(("Unknown ROCm architecture {} in rocm_archs. Choose from those of your hipcc, such as " +
              "gfx908, gfx90a, gfx90a:xnack+, gfx942, gfx950, gfx1030, gfx1100 or gfx1200.").format(repr(name)))
    return name.partition(":")[0]

def rocm_architectures(flag, own):
    """As cuda_architectures."""
    flagged = split_list(flag) or [flag]
    numbers = [_rocm_number(name) for name in flagged]
    return [name for name in own if _rocm_number(name) in numbers] if own else flagged

def hipcc_flags(names):
    return sorted({"--offload-arch=" + name: None for name in names}) + [
        "-fno-gpu-rdc",
        "-DCUDA_HAS_FP16=1",
        "-D__HIP_NO_HALF_OPERATORS__=1",
        "-D__HIP_NO_HALF_CONVERSIONS__=1",
        "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1",
    ]
