"""For what a shared library holds for this interpreter, such as the memory of a GPU."""

from _torch_deploy_native import ask_host

from _torch_deploy_guest.calls import value_codec


def release_after_end(address: int, size: int, calls: list[tuple[str, str, int]]) -> None:
    """Has the host make `calls` in order, once this interpreter has ended.

    Each is a loaded library, one of its functions, and that function's one argument. They wait
    until no tensor that others hold lies in the `size` bytes at `address`, and run on any thread.
    """
    ask_host("release_after_end", b"", value_codec.encode_plain((address, size, calls)))
