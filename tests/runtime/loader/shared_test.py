"""Shared libraries may use symbols of others that they do not name, as MKL's do."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.runtime.loader.generated_libraries import link

HERE = Path(__file__).absolute().parent
# These names are on the shared list.
USER, PROVIDER, BOTH = "libmkl_user.so", "libmkl_provider.so", "libmkl_both.so"
PROVIDED = 'const char* provided(void) { return "provided"; }'
USES = {
    "by a call": "const char* used(void) { return provided(); }",
    "by a pointer": """
        const char* (*volatile pointer)(void) = provided;
        const char* used(void) { return pointer(); }""",
    "in a constructor": """
        static const char* kept;
        __attribute__((constructor)) static void construct(void) { kept = provided(); }
        const char* used(void) { return kept; }""",
}
# What each library needs. The last is opened, and is the only one with an RPATH.
LAYOUTS = {
    "the provider comes later": {"libroot.so": [USER, PROVIDER]},
    "the provider comes earlier": {"libroot.so": [PROVIDER, USER]},
    "another library needs the provider": {
        "libside.so": [PROVIDER],
        "libroot.so": [USER, "libside.so"],
    },
    "a shared library needs both": {BOTH: [USER, PROVIDER], "libroot.so": [BOTH]},
    "the opened library is shared": {BOTH: [USER, PROVIDER]},
}


def build(folder, use, layout):
    """Returns the path of the library to open."""
    link(folder / PROVIDER, PROVIDED, f"-Wl,-soname,{PROVIDER}")
    link(folder / USER, "const char* provided(void);" + use, f"-Wl,-soname,{USER}")
    *_, root = layout
    for name, needed in layout.items():
        rpath = ["-Wl,--disable-new-dtags,-rpath,$ORIGIN"] if name == root else []
        flags = [f"-Wl,-soname,{name}", *rpath, f"-L{folder}", *(f"-l:{n}" for n in needed)]
        link(folder / name, "", *flags)
    return folder / root


def follow(loader, *commands):
    command = [HERE / "driver", loader, HERE / "libcommands.so", "\n".join(commands)]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("use", USES)
def test_a_symbol_comes_from_a_library_that_is_opened_along(use, layout, tmp_path):
    root = build(tmp_path, USES[use], LAYOUTS[layout])
    commands = [f"open - {root} {os.RTLD_NOW}", "find - 0 used", "find - default provided"]
    expected = follow("system", *commands).split("> ")[1:]
    found = follow("private", *commands).split("> ")[1:]
    assert "provided, which is used" in expected[1]
    assert found[0:2] == found[3:5] == expected[:2]
    assert "undefined symbol: provided" in found[2], "the provider became global"


def test_the_error_names_the_symbol_that_no_library_has(tmp_path):
    use = USES["by a pointer"] + "extern int absent; int* address = &absent;"
    root = build(tmp_path, use, LAYOUTS["the provider comes later"])
    error = f"error: {tmp_path / USER}: undefined symbol: absent (needed by {root})"
    assert follow("private", f"open - {root} {os.RTLD_NOW}").count(error) == 2


@pytest.mark.parametrize("flags", [os.RTLD_LAZY, os.RTLD_NOW])
def test_a_function_that_is_never_called_may_be_missing_only_with_rtld_lazy(flags, tmp_path):
    command = f"open - {build(tmp_path, USES['by a call'], {BOTH: [USER]})} {flags}"
    found = follow("private", command)
    assert found.startswith(follow("system", command))
    assert ("undefined symbol: provided" in found) == (flags == os.RTLD_NOW)


def test_a_library_that_only_an_earlier_one_can_find_is_known_by_its_name(tmp_path):
    build(tmp_path, USES["by a pointer"], {"libside.so": [USER, PROVIDER]})
    link(tmp_path / "libblind.so", "", f"-L{tmp_path}", f"-l:{USER}")
    root = tmp_path / "libroot.so"
    link(
        root,
        "",
        f"-Wl,{tmp_path}/libside.so",
        f"-Wl,{tmp_path}/libblind.so",
        "-Wl,--enable-new-dtags,-rpath,$ORIGIN",
    )
    commands = [f"open - {root} {os.RTLD_NOW}", "find - 0 used"]
    expected = follow("system", *commands)
    assert "provided, which is used" in expected
    assert follow("private", *commands) == expected * 2


def test_the_error_names_a_provider_that_is_missing(tmp_path):
    root = build(tmp_path, USES["by a pointer"], LAYOUTS["the provider comes later"])
    (tmp_path / PROVIDER).unlink()
    assert f"error: {PROVIDER}: cannot open" in follow("private", f"open - {root} {os.RTLD_NOW}")
