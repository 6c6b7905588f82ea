"""A pool of the C++ API as an executor. It works only inside cpp_host.cc."""

import ctypes
import pickle
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

_Reply = ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t)


def answer(call):
    """In the interpreter."""
    function, args = pickle.loads(call)
    try:
        return pickle.dumps((function(*args), None))
    except Exception as error:
        return pickle.dumps((None, error))


class CppExecutor(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(1)
        self._host = ctypes.CDLL(None)
        self._host.open_pool.restype = ctypes.c_void_p
        self._pool = ctypes.c_void_p(self._host.open_pool())

    def submit(self, function, *args):
        return super().submit(self._call, pickle.dumps((function, args)))

    def _call(self, call):
        replies = []
        note = _Reply(lambda has_failed, *at: replies.append((has_failed, ctypes.string_at(*at))))
        name = f"{__name__}:answer".encode()
        self._host.call_in_pool(self._pool, name, call, ctypes.c_size_t(len(call)), note)
        ((has_failed, data),) = replies
        if has_failed:
            raise BrokenExecutor(data.decode())
        result, error = pickle.loads(data)
        if error:
            raise error
        return result

    def shutdown(self, wait=True):
        super().shutdown()
        if self._pool:
            self._host.close_pool(self._pool)
        self._pool = None
