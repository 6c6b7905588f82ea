"""Fetches a pinned source archive into the current folder, and prints its name as JSON.

`pip download` would run the archive's setup.py, so this uses only pip's finder and downloader.
"""

import hashlib
import json
import sys
import tarfile
import zipfile
from pathlib import Path

from pip._internal.commands import create_command
from pip._internal.exceptions import PipError
from pip._vendor.packaging.utils import canonicalize_version
from pip._vendor.requests import RequestException
from setup_error import SetupError, run_main


def download(name: str, version: str, sha256: str) -> Path:
    command = create_command("download")
    options, _ = command.parse_args(["--no-binary=:all:"])
    with command.main_context():
        session = command.get_default_session(options)
        finder = command._build_package_finder(options, session, ignore_requires_python=True)
        candidates = finder.find_all_candidates(name)
        wanted = canonicalize_version(version)
        links = [each.link for each in candidates if canonicalize_version(each.version) == wanted]
        if not links:
            versions = ", ".join(map(str, sorted({each.version for each in candidates})))
            raise SetupError(
                f"pip's index has no source archive of {name} {version} (it has:"
                f" {versions or 'none'}). Check the name, the version and pip's index settings."
            )
        digests = []
        for link in links:
            response = session.get(
                link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True
            )
            response.raise_for_status()
            content = response.raw.read()
            digests.append(hashlib.sha256(content).hexdigest())
            if digests[-1] == sha256.lower():
                Path(link.filename).write_bytes(content)
                return Path(link.filename)
    raise SetupError(
        f"The source archive of {name} {version} has the sha256 {' or '.join(digests)},"
        f" not {sha256}. Correct `sha256` if you changed the version; if not, do not trust"
        " the index."
    )


def top_folder(archive: Path) -> str:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            return Path(zipped.namelist()[-1]).parts[0]
    with tarfile.open(archive) as tar:
        return Path(tar.getnames()[-1]).parts[0]


def main() -> None:
    name, version, sha256 = sys.argv[1:]
    try:
        archive = download(name, version, sha256)
    except (PipError, RequestException) as error:
        raise SetupError(
            f"Could not fetch the sources of {name} {version}: {error}\nCheck pip's index settings."
        ) from error
    print(json.dumps({"file": archive.name, "top_folder": top_folder(archive)}))


if __name__ == "__main__":
    run_main(main)
