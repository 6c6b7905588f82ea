"""A listening socket for each interpreter, all on one port. Linux deals connections to them."""

import socket

_BACKLOG = 2048  # uvicorn's


def listen(host: str, port: int, count: int) -> list[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET

    def bound(address: tuple[str, int], *options: int) -> socket.socket:
        # asyncio turns Nagle's delay off only if the protocol is named.
        made = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        for option in (socket.SO_REUSEADDR, *options):
            made.setsockopt(socket.SOL_SOCKET, option, True)
        made.bind(address)
        return made

    # With SO_REUSEPORT alone, we would silently take half the requests of another such server.
    with bound((host, port)) as probe:
        address = probe.getsockname()
    listeners = [bound(address, socket.SO_REUSEPORT) for _ in range(count)]
    for listener in listeners:
        listener.listen(_BACKLOG)
    return listeners


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
