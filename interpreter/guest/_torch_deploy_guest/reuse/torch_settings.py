"""What torch keeps in native code, apart from the modes that the guard owns."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

from _torch_deploy_guest.calls.thread_state import Setting
from _torch_deploy_guest.reuse import lasting, settings

# torch._C has _get_NAME and _set_NAME for these, in the releases and builds that have them.
_NAMES = """
    autograd_fallback_mode backcompat_broadcast_warn backcompat_keepdim_warn blas_preferred_backend
    cublas_allow_fp16_accumulation cudnn_allow_tf32 cudnn_benchmark cudnn_depthwise_kernel
    cudnn_deterministic cudnn_enabled deterministic_fill_uninitialized_memory
    float32_matmul_precision graph_executor_optimize linalg_preferred_backend
    math_sdp_allow_fp16_bf16_reduction miopen_immediate mkldnn_deterministic mkldnn_enabled
    nnpack_enabled qengine sdp_priority_order warnAlways
"""
_OTHER_PAIRS = {
    "_check_sparse_tensor_invariants": "_set_check_sparse_tensor_invariants",
    "_cuda_get_cudnn_benchmark_limit": "_cuda_set_cudnn_benchmark_limit",
    "_is_view_replay_enabled": "_set_view_replay_enabled",
    "_jit_can_fuse_on_cpu": "_jit_override_can_fuse_on_cpu",
    "_jit_texpr_fuser_enabled": "_jit_set_texpr_fuser_enabled",
    "get_num_threads": "set_num_threads",
}
_FE_DFL_ENV = ctypes.c_void_p(-1)


def note(torch: Any) -> None:
    """When torch has been imported, and before a pool's options apply."""
    settings.add(_settings(torch._C), functools.partial(_reset, torch))
    if torch.cuda._is_compiled():  # It runs once, and adds names to torch.cuda.
        torch._C._cuda_init = lasting.keeping_effects()(torch._C._cuda_init)


def _settings(native: Any) -> Iterator[Setting]:
    pairs = {f"_get_{name}": f"_set_{name}" for name in _NAMES.split()} | _OTHER_PAIRS
    for getter, setter in pairs.items():
        if hasattr(native, getter) and hasattr(native, setter):
            yield getattr(native, getter), getattr(native, setter)
    # After the older switches, which set these too. Each inherits from the one before it.
    operators = ("all", "matmul", "conv", "rnn")
    for place in [("generic", "all"), *((b, op) for b in ("cuda", "mkldnn") for op in operators)]:
        yield (
            functools.partial(native._get_fp32_precision_getter, *place),
            functools.partial(native._set_fp32_precision_setter, *place),
        )
    for kind in ("fp16", "bf16"):
        name = f"cublas_allow_{kind}_reduced_precision_reduction"
        yield getattr(native, f"_get_{name}"), settings.spreading(getattr(native, f"_set_{name}"))
    yield (
        lambda: (
            native._get_deterministic_algorithms(),
            native._get_deterministic_algorithms_warn_only(),
        ),
        lambda old: native._set_deterministic_algorithms(old[0], warn_only=old[1]),
    )
    yield (
        lambda: (native.is_anomaly_enabled(), native.is_anomaly_check_nan_enabled()),
        settings.spreading(native.set_anomaly_enabled),
    )
    yield (
        native._get_default_device,
        lambda _: native._set_default_tensor_type(sys.modules["torch"].FloatTensor),
    )


def _reset(torch: Any) -> None:
    torch.default_generator.seed()
    if torch.cuda.is_initialized():
        torch.cuda.seed_all()
    while torch._C._autograd._top_saved_tensors_default_hooks(True):
        torch._C._autograd._pop_saved_tensors_default_hooks()
    # OpenMP ends the threads that a team does not need, so one of two leaves none as it was.
    if parallel := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        parallel(ctypes.CDLL("libm.so.6").fesetenv, _FE_DFL_ENV, max(2, torch.get_num_threads()), 0)


def forget_compiled_code() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
        dynamo.utils.counters.clear()
        sys.modules["torch"].compiler.set_stance("default")
        dynamo.eval_frame.TorchPatcher.patch.cache_clear()  # Its patches are about to be undone.


def forget_removed_operators() -> None:
    """torch 2.11 keeps them in torch.ops, where they point to freed memory."""
    if not (torch := sys.modules.get("torch")):
        return
    for prefix in torch.ops:
        namespace = getattr(torch.ops, prefix)
        for name in list(namespace):
            if not torch._C._jit_get_schemas_for_operator(f"{prefix}::{name}"):
                vars(namespace).pop(name, None)
                namespace._dir.remove(name)
