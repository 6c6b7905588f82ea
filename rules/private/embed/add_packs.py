"""Makes a payload: its library, with packs in a section that is never loaded.

The last pack has what interpreter/host/payload/payload_loading.cc needs to load that library.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from linked_file import Linked
from pack_files import pack
from setup_error import SetupError, run_main

SECTION = ".torch_deploy_files"


def carried_libraries(paths: list[Path]) -> dict[str, bytes]:
    """By the names that the payload knows them by."""
    libraries = {path.name: path.read_bytes() for path in paths}
    return {Linked(data).soname() or name: data for name, data in libraries.items()}


def check_can_be_supplied(dynamic: Linked, carried: dict[str, bytes]) -> None:
    # ld.so looks for versions by the library's name, and an interpreter's own copy has another.
    if versioned := sorted(carried.keys() & {name for name, _ in dynamic.needed_versions()}):
        raise SetupError(
            f"The builtins use versioned symbols of {', '.join(versioned)}, which a payload with"
            ' suffix = "all" cannot be supplied with. Link that statically, or use "cuda".'
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objcopy")
    parser.add_argument("library", type=Path)
    parser.add_argument("output")
    parser.add_argument("packs", type=Path, nargs="*")
    parser.add_argument("--carry", type=Path, action="append", default=[], help="a shared library")
    parser.add_argument("--open", action="store_true", help="remove the DT_NEEDED entries")
    arguments = parser.parse_args()

    library = arguments.library.read_bytes()
    dynamic = Linked(library)
    carried = carried_libraries(arguments.carry)
    linking = [f"needed={name}" for name in dynamic.needed()]
    if arguments.open:
        check_can_be_supplied(dynamic, carried)
        library = dynamic.with_entries(each for each in dynamic.entries if each[0] != "DT_NEEDED")
        linking.append("open=yes")
    files = {f"builtins/{name}": data for name, data in carried.items()}
    files["linking"] = "\n".join(linking).encode()

    with tempfile.TemporaryDirectory() as folder:
        code, section = Path(folder, "library"), Path(folder, "section")
        code.write_bytes(library)
        section.write_bytes(b"".join([*map(Path.read_bytes, arguments.packs), pack(files)]))
        add = ["--strip-debug", f"--add-section={SECTION}={section}"]
        subprocess.run([arguments.objcopy, *add, code, arguments.output], check=True)
    # objcopy cannot align a section in the run that adds it.
    align = f"--set-section-alignment={SECTION}=16"
    subprocess.run([arguments.objcopy, align, arguments.output], check=True)


if __name__ == "__main__":
    run_main(main)
