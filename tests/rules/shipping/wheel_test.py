"""What wheels hold, what auditwheel makes of them, and what they do once pip has installed them."""

import base64
import csv
import hashlib
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import transformers
from auditwheel.wheel_abi import analyze_wheel_abi
from packaging.metadata import Metadata
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from wheels import Environment, files_of, search_path, wheel_of

HOST, CLASSIFY = "interpreter/python/wheel", "examples/classify/wheel"
CPYTHON = "{0}-{0}".format(next(sys_tags()).interpreter)
NAMES = {
    "avx2_wheel": f"demo_cpu_avx2-1.0-{CPYTHON}-linux_x86_64.whl",
    "conv_wheel": f"dilated_conv-1.0+cpu-{CPYTHON}-linux_x86_64.whl",
    "demo_wheel": f"my_demo-1.2rc1+cpu-{CPYTHON}-manylinux_2_28_x86_64.whl",
    "python_only_wheel": "documented-1.0+python-py3-none-any.whl",
    "stable_wheel": "stable-1.0-cp310-abi3-linux_x86_64.whl",
    "tool_wheel": f"tool-1.0-{CPYTHON}-linux_x86_64.whl",
    CLASSIFY: "rules_pytorch_classify-0.1.0-py3-none-any.whl",
    HOST: f"torch_deploy-{os.environ['VERSION']}-{CPYTHON}-linux_x86_64.whl",
}
TORCH_PIN = "torch==" + torch.__version__.partition("+")[0]


def info_file(target, name):
    (contents,) = (
        data for path, data in files_of(target).items() if path.endswith("-info/" + name)
    )
    return contents.decode()


def metadata_of(target):
    return Metadata.from_email(info_file(target, "METADATA"), validate=True)


def installed_files(target):
    return {re.sub(r"\.cpython.*", ".so", n) for n in files_of(target) if ".dist-info/" not in n}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("environments") / "my énv")
    wheels = [f"{wheel_of('demo_wheel')}[dev-tools]"]
    environment.install(
        *wheels, *map(wheel_of, ["conv_wheel", "stable_wheel", "tool_wheel", HOST, CLASSIFY])
    )
    return environment


@pytest.mark.parametrize("target", NAMES)
def test_name_tag_metadata_and_record_agree(target):
    assert wheel_of(target).name == NAMES[target]
    name, version, _, (tag,) = parse_wheel_filename(NAMES[target])
    metadata = metadata_of(target)
    assert (canonicalize_name(metadata.name), metadata.version) == (name, version)
    is_pure = str(tag.platform == "any").lower()
    assert f"Root-Is-Purelib: {is_pure}\nTag: {tag}\n" in info_file(target, "WHEEL")

    files = files_of(target)
    *rows, own = csv.reader(info_file(target, "RECORD").splitlines())
    assert [row[0] for row in [*rows, own]] == list(files)
    for path, digest, size in rows:
        expected = hashlib.sha256(files[path]).digest()
        assert base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=") == expected
        assert int(size) == len(files[path])


@pytest.mark.parametrize("target", NAMES)
def test_holds_no_path_of_bazel(target):
    of_bazel = rb"bazel-out/|external/pytorch|execroot/|_solib_|/sandbox/|/pytorch_packages/"
    for name, contents in files_of(target).items():
        assert not re.search(of_bazel, name.encode() + b" " + contents), name
        for folder in search_path(contents) if name.endswith(".so") else []:
            assert re.fullmatch(r"\$ORIGIN(/\.\.)*/(torch/lib|\w+\.libs)", folder)


def test_built_twice_it_has_the_same_bytes_and_no_date():
    assert wheel_of("conv_wheel").read_bytes() == wheel_of("conv_wheel_again").read_bytes()
    with zipfile.ZipFile(wheel_of("conv_wheel")) as wheel:
        assert {entry.date_time for entry in wheel.infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_holds_our_files_and_libraries_and_none_of_torch_or_other_distributions():
    assert installed_files("demo_wheel") == {
        "demo/__init__.py",
        "demo/données é/a greeting.txt",
        "demo/native/_answer.so",
        "my_demo-1.2rc1+cpu.data/data/share/my démo/README.md",
        "my_demo.libs/libhalf.so",
    }
    packages = {name.partition("/")[0] for name in installed_files(HOST)}
    assert packages == {"torch_deploy", "_torch_deploy_asgi", "_torch_deploy_wire"}


def test_python_only_has_no_native_code():
    # It could be built at all, although one of its extensions does not compile.
    files = installed_files("python_only_wheel")
    assert {"demo/__init__.py", "demo/données é/a greeting.txt", "torch_deploy/_pool.py"} < files
    assert not [name for name in files if name.endswith(".so")]


def test_metadata_says_what_the_attributes_do():
    metadata = metadata_of("demo_wheel")
    assert list(map(str, metadata.requires_dist)) == [
        TORCH_PIN,
        "numpy>=2",
        'iniconfig; extra == "dev-tools"',
        'tomli; (python_version < "3.11" or os_name == "nt") and extra == "dev-tools"',
    ]
    assert metadata.summary == 'A "démo", on one line'
    assert metadata.author_email == "Zoë <zoe@example.org>"
    assert metadata.project_urls == {"Source": "https://example.org/demo"}
    assert metadata.description == "# Démo\n\nA package to ship.\n"
    assert "Apache License" in info_file("demo_wheel", "licenses/" + metadata.license_files[0])


def test_the_hosts_wheel_is_for_every_torch_and_for_the_gpu_too():
    assert "torch>=2.11" in map(str, metadata_of(HOST).requires_dist)
    assert TORCH_PIN not in info_file(HOST, "METADATA")
    assert b"_torch_deploy_guest/devices/cuda.py" in files_of(HOST)["torch_deploy/_native.so"]


def test_the_stable_abi_allows_later_torches():
    assert list(map(str, metadata_of("stable_wheel").requires_dist)) == ["torch>=2.10"]


def test_a_flavour_has_its_own_code_and_conflicts_with_the_others():
    assert b"built with AVX2" in b"".join(files_of("avx2_wheel").values())
    assert b"built with AVX2" not in b"".join(files_of("demo_wheel").values())
    metadata = metadata_of("avx2_wheel")
    assert (metadata.name, metadata.provides_dist) == ("demo-cpu-avx2", ["demo"])
    assert {"demo-cpu", "demo-cuda", "demo-cuda-avx2", "demo-rocm"} < set(metadata.obsoletes_dist)
    assert "demo-cpu-avx2" not in metadata.obsoletes_dist


@pytest.mark.parametrize("target", ["demo_wheel", "conv_wheel", HOST])
def test_auditwheel_finds_that_it_needs_nothing_but_torch(target):
    of_torch = frozenset(path.name for path in Path(torch.__file__).with_name("lib").iterdir())
    options = {"disable_isa_ext_check": False, "allow_graft": False}
    verdict = analyze_wheel_abi(None, None, wheel_of(target), of_torch, **options).overall_policy
    oldest = int(re.fullmatch(r"manylinux_2_(\d+)_x86_64", verdict.name)[1])
    assert oldest <= 28 or "manylinux" not in NAMES[target]


def test_scripts_entry_points_and_data_files_are_installed(environment):
    assert environment.run("demo") == "bonjour 42\n"
    source = "from importlib.metadata import *; print(*entry_points(group='demo.plugins').names)"
    assert environment.run("python", "-c", source) == "greeting\n"
    assert (environment.folder / "share/my démo/README.md").read_text().startswith("# Démo")


def test_a_program_among_the_data_files_finds_its_library(environment):
    assert environment.run("half_tool") == "21\n"


def test_an_installed_extension_imports_before_torch_and_computes(environment):
    source = """
import _answer, examples.dilated_conv._kernels_cpu, torch
from examples.dilated_conv.conv import dilated_conv
x, w = torch.randn(1, 2, 7, 7), torch.randn(3, 2, 3, 3)
torch.testing.assert_close(dilated_conv(x, w, dilation=2), torch.conv2d(x, w, dilation=2))
print(_answer.answer)
"""
    assert environment.run("python", "-c", source) == "42\n"


def test_the_installed_host_runs_classify(environment, tmp_path):
    lines = files_of(CLASSIFY)["examples/classify/sample.txt"].decode().splitlines()
    words = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *" ".join(lines).lower().split()])
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(tmp_path)
    config = transformers.DistilBertConfig(dim=24, hidden_dim=8, n_layers=1, initializer_range=0.5)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path)

    output = environment.run("classify", "--interpreters=2", "--model", tmp_path)
    rows = [row.split("\t") for row in output.splitlines()]
    expected = transformers.pipeline("text-classification", str(tmp_path))(lines)
    assert [(label, text) for label, _, text in rows] == [
        (each["label"], line) for each, line in zip(expected, lines, strict=True)
    ]
    scores = [each["score"] for each in expected]
    assert [float(row[1]) for row in rows] == pytest.approx(scores, abs=1e-5)


def test_the_installed_host_keeps_a_service_running(environment, tmp_path):
    shutil.copytree("tests/runtime/pools", tmp_path / "tests/runtime/pools")
    one_of_each_kind = "keeps_its_gil or no_call_is_lost or slow_readers or edited_code or notebook"
    printed = environment.run(
        "python", "-m", "pytest", tmp_path, "-k", one_of_each_kind, PYTHONPATH=str(tmp_path)
    )
    assert "6 passed" in printed


def test_the_installed_host_lends_interpreters_its_python_and_headers(environment):
    source = """
import torch_deploy
with torch_deploy.Pool() as pool, pool.acquire() as python:
    python.exec('''
import os, subprocess, sys, sysconfig
print(sys.executable, os.path.isfile(sysconfig.get_path("include") + "/Python.h"), flush=True)
subprocess.run([sys.executable, "-c", "import demo; print(demo.greeting(), end=str())"])
''')
"""
    expected = f"{environment.folder}/bin/python True\nbonjour\n"
    assert environment.run("python", "-c", source) == expected
