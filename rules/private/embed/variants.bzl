"""The forms of an embedded interpreter. interpreter/host/payload/payload.cc knows their symbols too."""

_TORCH = Label("@pytorch//:torch")
_CUDA = Label("//interpreter/guest:cuda_modules")

def _variant(name, accelerator, packs = [], torch = _TORCH, **differences):
    defaults = {
        "is_open": False,
        "section": ".torch_deploy_payload.interpreter_" + name,
        "stem": "torch_deploy_payload_" + name,
    }
    stock = Label("//interpreter:embedded_" + name)
    return struct(name = name, accelerator = accelerator, packs = packs, stock = stock, torch = torch, **(defaults | differences))

# `stem` is what the symbols are named after, and an open payload exports all of its own.
VARIANTS = {variant.name: variant for variant in [
    _variant("cpu", "cpu"),
    _variant("cuda", "cuda", [_CUDA]),
    _variant("all", "cuda", [_CUDA], is_open = True),
    _variant("rocm", "rocm", [_CUDA, Label("//interpreter/guest:rocm_modules")], Label("//interpreter/guest:rocm_torch")),
    _variant("cuda_legacy", "cuda", [_CUDA], section = None, stem = "libtorch_deployinterpreter_cuda_so"),
]}

# For the Python host's wheel. It runs the torch that pip has installed, for the CPU or for CUDA.
WITHOUT_TORCH = _variant("cuda", "", [_CUDA], torch = None)

SUFFIXES = ["cpu", "cuda", "all", "rocm"]

def archive_name(variant):
    return "embedded_interpreter_{}.a".format(variant.name)
