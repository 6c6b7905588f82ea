"""Runs a script under `bazel coverage`, and writes the lines that it ran in LCOV's format.

The arguments are the __init__.py of coverage.py, the script, and the script's own.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

# Paths from Bazel's execution root: the sources to report, and the compiler's notes on them.
FILES = Path(os.environ["COVERAGE_MANIFEST"]).read_text().splitlines()


def report(source: str, counts: Mapping[int, int]) -> None:
    lines = [f"SF:{source}", *(f"DA:{line},{count}" for line, count in sorted(counts.items()))]
    lines += [f"LH:{sum(map(bool, counts.values()))}", f"LF:{len(counts)}", "end_of_record\n"]
    with open(os.environ["COVERAGE_OUTPUT_FILE"], "a") as output:
        output.write("\n".join(lines))


def run_and_report_python() -> None:
    sys.path.append(str(Path(sys.argv[1]).parents[1]))
    import coverage

    del sys.argv[:2]
    in_runfiles = {
        name: "../" + name.removeprefix("external/") if name.startswith("external/") else name
        for name in FILES
        if name.endswith(".py")
    }
    paths = {name: os.path.realpath(p) for name, p in in_runfiles.items() if os.path.exists(p)}
    folders = sorted({os.path.dirname(path) for path in paths.values()})
    measure = coverage.Coverage(data_file=None, config_file=False, source_dirs=folders)
    measure.set_option("run:disable_warnings", ["no-ctracer", "no-data-collected"])
    if paths:
        measure.start()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        measure.stop()
        for name, path in paths.items():
            _, statements, _, missed, _ = measure.analysis2(path)
            report(name, dict.fromkeys(statements, 1) | dict.fromkeys(missed, 0))


def report_native_code() -> None:
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for name in (each for each in FILES if each.endswith(".gcno")):
        # gcov wants the notes beside the counts.
        notes = Path(os.environ["COVERAGE_DIR"], name)
        notes.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(os.environ["ROOT"], name), notes)
        gcov = Path(os.environ["ROOT"], os.environ["COVERAGE_GCOV_PATH"])
        answer = subprocess.run([gcov, "--json-format", "--stdout", notes], capture_output=True)
        if answer.returncode:
            sys.exit(
                f"{gcov} cannot read {name}: {answer.stderr.decode(errors='replace')}"
                "The coverage of native code needs GCC, and that GCC's gcov."
            )
        for file in json.loads(answer.stdout)["files"]:
            for line in file["lines"]:
                counts[os.path.normpath(file["file"])][line["line_number"]] += line["count"]
    for source in sorted(counts.keys() & set(FILES)):
        report(source, counts[source])


if __name__ == "__main__":
    # Native code writes its counts as its process ends.
    if child := os.fork():
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            sys.exit(status)
        report_native_code()
    else:
        run_and_report_python()
