"""Instruction sets. A SIMD define only ever comes with the flags that it needs."""

load("//rules/private/common:flags.bzl", "fail_choice")
load("//rules/private/common:processors.bzl", "PROCESSORS")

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

def check_isa(isa, processor, host):
    """Fails on an instruction set that is not for the target's processor.

    Args:
      isa: what `cpu_isa` says.
      processor: the target's.
      host: this machine's.
    """
    if isa not in CPU_ISAS:
        fail_choice("cpu_isa", isa, CPU_ISAS)
    fitting = [each for each in PROCESSORS[processor].cpu_isas if each != "native" or processor == host]
    if isa not in fitting:
        fail(("cpu_isa is {0}, which is not for {1}. Choose one of: {2}. For several processors, use a select() " +
              "on @rules_pytorch//rules/platforms:is_{1}.").format(repr(isa), processor, ", ".join(fitting)))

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
