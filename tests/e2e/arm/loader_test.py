"""The loader on Arm. It needs neither Python nor torch for Arm."""

import functools
import os
import re
import subprocess

import pytest

from tests.e2e.arm.emulator import ARM, PAGE_SIZES, SYSTEM, WORKSPACE, emulator
from tests.runtime.loader import generated_libraries
from tests.runtime.loader.conformance import Machine, compare_with_ld_so, drive

COMPILER = str(ARM / (WORKSPACE / "tests/e2e/arm/compiler.txt").read_text())
GLIBC = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", (SYSTEM / "lib/libc.so.6").read_bytes())))
link = functools.partial(generated_libraries.link, compiler=COMPILER)

# A thunk, the detour of a shared library's dlsym, and vfork are all written for each processor.
SHARED = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    void* find(const char* name) { void* volatile found = dlsym(RTLD_DEFAULT, name); return found; }
"""
PRIVATE = r"""
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    void* find(const char*);
    __attribute__((constructor)) static void construct(void) {
      int status;
      const pid_t child = vfork();
      if (child == 0) _exit(7);
      waitpid(child, &status, 0);
      printf("page %d, child %d, found %d, variable %s\n", getpagesize(), WEXITSTATUS(status),
             find("atol") == (void*)atol, getenv("OWN") ?: "unset");
      setenv("OWN", "set", 1);
    }
"""
THREAD_LOCAL = """
    int puts(const char*);
    static __thread char text[337] = "fresh";
    __attribute__((constructor)) static void construct(void) { puts(text); text[0] = 0; }
"""


def machine(page_size):
    return Machine(WORKSPACE / "tests/runtime/loader", COMPILER, emulator(page_size), (2, GLIBC))


def open_all(paths, page_size=4096, namespaces=2, **environment):
    commands = [f"open - {path} {os.RTLD_NOW}" for path in paths]
    command = drive(machine(page_size), "private", commands, str(namespaces))
    return subprocess.check_output(command, env=environment, text=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOADER_SEEDS", 2))))
def test_random_libraries_load_and_bind_as_under_ld_so(seed, tmp_path):
    compare_with_ld_so(machine(PAGE_SIZES[seed % 2]), seed, tmp_path)


@pytest.mark.parametrize("page_size", PAGE_SIZES)
def test_the_replacements_that_are_written_in_assembly(page_size, tmp_path):
    shared, private = tmp_path / "libnvpl_sample.so", tmp_path / "private.so"
    link(shared, SHARED, "-lc", "-ldl")
    link(private, PRIVATE, f"-Wl,{shared}", "-lc")
    line = f"page {page_size}, child 7, found 1, variable unset\n"
    assert open_all([private], page_size).count(line) == 2


def test_a_library_for_smaller_pages_is_refused(tmp_path):
    link(tmp_path / "small.so", "int x = 1;", "-Wl,-z,max-page-size=4096")
    assert "error: none" in open_all([tmp_path / "small.so"], 4096)
    assert "Link it with -z max-page-size=65536" in open_all([tmp_path / "small.so"], 65536)


def test_static_tls_goes_only_to_libraries_that_need_it_and_the_error_names_the_setting(tmp_path):
    paths = [tmp_path / "by_descriptors.so", tmp_path / "like_c10.so"]
    link(paths[0], THREAD_LOCAL, "-lc")
    link(paths[1], THREAD_LOCAL, "-ftls-model=initial-exec", "-lc")
    assert "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=" in open_all(paths, namespaces=16)
    # That is room for sixteen of one library, and not of both.
    printed = open_all(paths, namespaces=16, GLIBC_TUNABLES="glibc.rtld.optional_static_tls=6000")
    assert printed.count("fresh\n") == 32
