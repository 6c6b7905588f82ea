"""Instruction sets. A SIMD define only ever comes with the flags that it needs."""

_AVX2 = ["avx2", "fma", "f16c"]
_FEATURES = {
    "avx2": _AVX2,
    "avx512": _AVX2 + ["avx512f", "avx512bw", "avx512dq", "avx512vl"],
    "baseline": [],
}

# For ATen's vector types, and for code written for an op builder.
_DEFINES = {
    "avx2": ["CPU_CAPABILITY=AVX2", "CPU_CAPABILITY_AVX2", "__AVX256__"],
    "avx512": ["CPU_CAPABILITY=AVX512", "CPU_CAPABILITY_AVX512", "__AVX512__"],
    "baseline": [],
}

CPU_ISAS = ["baseline", "avx2", "avx512", "native"]

def best_isa(cpu_features):
    """Returns the widest instruction set that a CPU with these features runs."""
    return [isa for isa in ["avx512", "avx2", "baseline"] if all([each in cpu_features for each in _FEATURES[isa]])][0]

def isa_flags(isa):
    return ["-m" + feature for feature in _FEATURES[isa]] + ["-D" + define for define in _DEFINES[isa]]

def check_simd_defines(defines, isa):
    """Fails on a define that would switch on code which the instruction set cannot compile.

    Args:
      defines: the target's own.
      isa: its instruction set.
    """
    for define in defines:
        for needed, names in _DEFINES.items():
            if needed != isa and (define in names or define.partition("=")[0] in names):
                fail(("{} is defined, but cpu_isa is {}. Remove the define and set cpu_isa = \"{}\", " +
                      "which passes it together with its -m flags.").format(define, isa, needed))
