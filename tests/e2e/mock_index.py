"""A package index on loopback, which serves a folder and can be made to misbehave."""

import base64
import contextlib
import http.server
import threading


class MockIndex(http.server.ThreadingHTTPServer):
    """`fault` is None, "cut" to drop each wheel's connection halfway, or "stall" to hang there.

    It answers the next `outages` requests with 503. With a `login`, USER:PASSWORD, it demands that.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.fault, self.requests = folder, None, []
        self.outages, self.login = 0, None
        self.stalled, self.released = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(http.server.SimpleHTTPRequestHandler):
    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.folder)

    def log_message(self, *_):
        self.server.requests.append(self.path)

    def log_error(self, *_):
        pass

    def send_head(self):
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if self.server.login and given.decode() != self.server.login:
            return self.send_error(401)
        if self.server.outages:
            self.server.outages -= 1
            return self.send_error(503)
        return super().send_head()

    def copyfile(self, source, output):
        content = source.read()
        fault = self.path.endswith(".whl") and self.server.fault
        output.write(content[: len(content) // 2] if fault else content)
        if fault == "stall":
            self.server.stalled.set()
            self.server.released.wait()


@contextlib.contextmanager
def mock_index(folder):
    with MockIndex(folder) as index:
        threading.Thread(target=index.serve_forever, args=[0.05]).start()
        try:
            yield index
        finally:
            index.released.set()
            index.shutdown()
