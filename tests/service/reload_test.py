"""reload(modules=...) brings in edited code, and the old replicas keep the old."""

import concurrent.futures
import os
import py_compile
import threading

import pytest
import torch_deploy

MODEL = """
import dataclasses
from edited import helper

@dataclasses.dataclass
class Answer:
    version: int

class Model:
    def __init__(self):
        assert helper.VERSION > 0, "no such version"

    def __call__(self):
        import pickle
        from edited.helper import VERSION
        assert VERSION == helper.VERSION
        return pickle.loads(pickle.dumps(Answer(VERSION))).version

    def stream(self):
        while True:
            yield self()

def version():
    return helper.VERSION
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited/__init__.py").write_text("LOADS = []")
    (tmp_path / "edited/model.py").write_text(MODEL)

    def write_helper(source):
        path = tmp_path / "edited/helper.py"
        path.write_text(source)
        os.utime(path, (1e9, 1e9))
        return path

    py_compile.compile(write_helper("VERSION = 1"))
    return write_helper


@pytest.fixture
def pool(tmp_path, write):
    with torch_deploy.Pool(2, python_paths=tmp_path) as opened:
        yield opened


def test_edited_code_comes_in_under_load_and_broken_code_does_not(pool, write):
    model, is_over = pool.replicate("edited.model:Model"), threading.Event()

    def call():
        seen = [1]
        while not is_over.is_set():
            seen.append(model())
        return seen

    with concurrent.futures.ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(3)]
        try:
            for version in (2, 3, 4):
                for broken, error in [
                    ("VERSION = (", SyntaxError),
                    ("VERSION = 0", AssertionError),
                ]:
                    write(broken)
                    with pytest.raises(error):
                        model.reload(modules=["edited"])
                    assert model.call_all() == [version - 1] * 2
                    assert pool.lookup("edited.model:version").call_all() == [version - 1] * 2
                write(f"VERSION = {version}")
                model.reload(modules=["edited"])
                assert model.call_all() == [version] * 2
                assert pool.lookup("edited.model:version").call_all() == [version] * 2
        finally:
            is_over.set()
    assert all(each.result() == sorted(each.result()) for each in callers)


def test_other_objects_and_open_streams_keep_their_code(pool, write):
    model, other = (pool.replicate("edited.model:Model", concurrency=2) for _ in range(2))
    stream = model.attr("stream").stream()
    assert next(stream) == 1
    write("VERSION = 2")
    model.reload(modules="edited")
    for _ in range(2):
        assert (model.call_all(), other.call_all(), next(stream)) == ([2, 2], [1, 1], 1)
    other.reload()
    pool.resize(3)
    assert other.call_all() == model.call_all() == [2, 2, 2]


def test_only_the_named_modules_are_imported_again(pool, write):
    model = pool.replicate("edited.model:Model")
    pool.lookup("edited:LOADS.append").call_all("kept")
    write("VERSION = 2")
    model.reload(modules=["edited.helper", "edited.model"])
    assert (model.call_all(), pool.lookup("edited:LOADS").get()) == ([2, 2], ["kept"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("json", "cannot be imported again"), ("editted", "no such module"), ("__main__", "script")],
)
def test_what_cannot_be_reloaded_is_named(pool, name, cause):
    model = pool.replicate("edited.model:Model")
    with pool.acquire_at(0) as python:
        python.exec("import json")
    with pytest.raises(ValueError, match=cause):
        model.reload(modules=[name])
    assert model.call_all() == [1, 1]
