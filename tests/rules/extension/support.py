"""What the extension tests share."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile


def file_of(module):
    return Path(importlib.util.find_spec(module).origin)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def python(code, **options):
    """Returns what the code prints in a new process."""
    result = run(sys.executable, "-c", code, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def needed_libraries(path):
    with open(path, "rb") as file:
        dynamic = ELFFile(file).get_section_by_name(".dynamic")
        return [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]


def section_names(path):
    with open(path, "rb") as file:
        return [section.name for section in ELFFile(file).iter_sections()]


class Replay:
    """A private checkout and execution root for the commands of a `replayable` target."""

    def __init__(self, target, folder):
        self.description = Path(f"{target}.json").absolute()
        self.steps = json.loads(self.description.read_text())
        self.root = folder
        original = Path(os.environ["TEST_SRCDIR"], Path(target).name)
        outputs = {original / path for step in self.steps for path in step["outputs"]}

        def place(source, destination):
            if Path(source).is_relative_to(original / "tests"):
                shutil.copyfile(source, destination)
            elif outputs.isdisjoint([Path(source), *Path(source).parents]):
                os.symlink(source, destination)

        shutil.copytree(original, folder, copy_function=place)

    def step(self, source):
        (step,) = [each for each in self.steps if (each["source"] or "").endswith(source)]
        return step

    def run(self, step, edit=lambda word: word, options=()):
        command = [edit(word) for word in step["command"]]
        end = command.index("--")
        environment = {"PATH": "/usr/bin:/bin", "PWD": "/proc/self/cwd", **step["env"]}
        return run(*command[:end], *options, *command[end:], cwd=self.root, env=environment)
