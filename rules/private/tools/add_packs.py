"""Makes a payload: its library, with packs in a section that is never loaded."""

import subprocess
import sys
import tempfile
from pathlib import Path

SECTION = ".torch_deploy_files"


def main(objcopy: str, library: str, output: str, *packs: str) -> None:
    with tempfile.NamedTemporaryFile() as section:
        Path(section.name).write_bytes(b"".join(Path(pack).read_bytes() for pack in packs))
        add = ["--strip-debug", f"--add-section={SECTION}={section.name}"]
        subprocess.run([objcopy, *add, library, output], check=True)
    # objcopy cannot align a section in the run that adds it.
    subprocess.run([objcopy, f"--set-section-alignment={SECTION}=16", output], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
