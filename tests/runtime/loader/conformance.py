"""Compares a namespace with ld.so, for random commands on random libraries."""

import os
import re
import subprocess
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.runtime.loader.generated_libraries import FOLDERS, NAMES, SYMBOLS, VERSIONS, generate

SCRIPTS_FOR_EACH_SEED = 25
NOT_FOUND = "cannot open shared object file: No such file or directory"


class Machine(NamedTuple):
    # It has driver and libcommands.so.
    folder: Path
    compiler: str
    emulator: list[str]
    glibc: tuple[int, ...]


def normal(line, folder):
    """Our errors name the same files, but spell paths in their own way, and say more."""
    line = re.sub(r" \(needed by .*", "", line)
    line = re.sub("invalid ELF header|the file is not an ELF library", "not ELF", line)
    line = re.sub(r"the library is built for another processor than \S+", NOT_FOUND, line)
    line = re.sub(rf"/\S*/(\S+: {NOT_FOUND})", r"\1", line)
    if not line.startswith("error"):
        return line
    return re.sub(r"\S+\.so", lambda path: os.path.normpath(folder / path[0]), line)


def drive(machine, loader, commands, *more):
    """Returns the command line."""
    driver, library = machine.folder / "driver", machine.folder / "libcommands.so"
    return [*machine.emulator, driver, loader, library, "\n".join(commands), *more]


def follow(machine, loader, commands, **options):
    command = drive(machine, loader, commands)
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, (loader, result.stderr, commands)
    answers = [
        [normal(line, options["cwd"]) for line in answer.splitlines()]
        for answer in result.stdout.split("> ")[1:]
    ]
    commands = commands * (2 if loader == "private" else 1)
    # Before 2.35, ld.so sorts constructors in another way.
    answers = answers if machine.glibc >= (2, 35) else map(sorted, answers)
    return list(zip(commands, answers, strict=True))


def random_commands(random, paths):
    commands = []
    for count in range(random.randint(2, 7)):
        handles = list(map(str, range(count + 1)))
        name = random.choice([random.choice(NAMES), *random.choices(paths, k=2)])
        flags = random.choice([os.RTLD_NOW, os.RTLD_LAZY])
        for flag, chance in [(os.RTLD_GLOBAL, 0.3), (os.RTLD_NOLOAD, 0.1), (os.RTLD_DEEPBIND, 0.1)]:
            flags |= flag if random.random() < chance else 0
        commands += [
            f"open {random.choice(['-', *handles[:-1]])} {name} {flags}",
            f"report {count}",
        ]
        for symbol in random.sample(SYMBOLS, 3):
            where = random.choice([*random.choices(handles, k=3), "default", "next", "program"])
            commands.append(f"find {random.choice(handles)} {where} {symbol}")
        commands.append(f"version {count} {random.choice(SYMBOLS)} {random.choice(VERSIONS)}")
    return commands


def compare_with_ld_so(machine, seed, tmp_path):
    random = Random(seed)
    paths = generate(random, tmp_path, machine.compiler)
    loaded = 0
    for _ in range(SCRIPTS_FOR_EACH_SEED):
        commands = random_commands(random, paths)
        folders = [*(f"{tmp_path}/{folder}" for folder in FOLDERS), "", "/absent"]
        search = random.choice(":;").join(random.sample(folders, random.randint(0, 4)))
        options = {"env": {"LD_LIBRARY_PATH": search}, "cwd": tmp_path / "a"}
        expected = follow(machine, "system", commands, **options) * 2
        for index, answer in enumerate(follow(machine, "private", commands, **options)):
            history = "\n".join(map(str, [search, *expected[:index], answer, expected[index]]))
            assert answer == expected[index], history.replace(str(tmp_path), "")
        loaded += "constructs" in str(expected)
    assert loaded > 0
