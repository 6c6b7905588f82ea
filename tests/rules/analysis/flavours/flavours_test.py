"""What is built again when a wheel or a program chooses a flavour, and what is not."""

import json
from pathlib import Path


def needed(target, name=""):
    paths = json.loads(Path(__file__).with_name(f"{target}_files.json").read_text())
    return {path for path in paths if Path(path).name.startswith(name)}


def test_a_wheel_of_the_builds_own_flavour_builds_nothing_again():
    objects = {path for path in needed("baseline_wheel") if path.endswith(".o")}
    assert len(objects) == 6
    assert objects <= needed("extension")


def test_another_flavour_builds_again_only_what_depends_on_it():
    def is_shared(name):
        (path,) = needed("avx2_wheel", name)
        return path in needed("extension")

    assert is_shared("plain.pic.o")
    assert not any(map(is_shared, ["extension.cc.o", "kernels.cc.o", "selects.pic.o"]))
    assert not is_shared("collides.pic.o")


def test_a_programs_accelerator_reaches_all_its_dependencies():
    (compiled,) = needed("server", "for_acme.cc.o")
    assert "/acme/" in compiled
    assert needed("server", "acme_module.py")
    assert needed("server", "table.txt")


def test_the_runtime_is_not_built_again_for_it():
    (own,) = needed("server", "server.pic.o")
    runtime = {path for path in needed("server") if "/bin/interpreter/" in path}
    assert {path.split("/")[1] for path in runtime} == {own.split("/")[1]}
