"""A folder with requirements and tiny wheels, on which our tools and pip run without Bazel."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.e2e.tiny_wheels import write_wheel

# pip starts sooner from where it really is, with its bytecode.
PIP = next(Path(os.environ["TEST_SRCDIR"]).glob("*pytorch_tools/site/pip/__init__.py")).resolve()
TOOLS = [Path("rules/private", each).absolute() for each in ("common", "pypi", "python")]
PATH = [*TOOLS, PIP.parents[1]]
LOCAL = "--no-index\n--find-links wheels\n"
# Each installer writes these in its own way.
OF_INSTALLERS = ("INSTALLER", "RECORD", "REQUESTED", "direct_url.json", ".pyc")


def installed(prefix):
    """The bytes of each file, and whether it is a program. A script's own lines name its Python."""
    return {
        str(path.relative_to(prefix)): (
            re.findall(rb"^(?:from (?!re|sys)\S+ import|print).*", path.read_bytes(), re.M)
            if path.parent == prefix / "bin"
            else path.read_bytes(),
            bool(path.stat().st_mode & 0o100),
        )
        for path in prefix.rglob("*")
        if path.is_file() and not path.name.endswith(OF_INSTALLERS)
    }


def fetched(repository):
    site = Path("lib", Path(sysconfig.get_path("stdlib")).name, "site-packages")
    packages = installed(repository / "site-packages")
    return installed(repository / "prefix") | {str(site / p): file for p, file in packages.items()}


class Project:
    def __init__(self, folder):
        self.folder, self.wheels = folder, folder / "wheels"
        write_wheel(self.wheels, "torch", "2.13.0+cpu", requires=["helper"])
        write_wheel(self.wheels, "helper", "1.0")
        self.environment = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_INDEX_URL": "file:///no/index",
            "PIP_NO_CACHE_DIR": "1",
            "PYTHONPATH": ":".join(map(str, PATH)),
            "RULES_PYTORCH_TORCH_INDEX": "file:///no/index",
        }

    def require(self, text, name="requirements.in", encoding="utf-8"):
        (self.folder / name).write_bytes(text.encode(encoding))

    def tool(self, module, *arguments, cwd=None):
        command = [sys.executable, "-BS", "-m", module, *arguments]
        result = subprocess.run(
            command, cwd=cwd or self.folder, env=self.environment, capture_output=True, text=True
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def succeed(self, *arguments):
        result = self.tool(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def run(self, *options, locks=("cpu",)):
        named = [f"--lock={each}=locks/{each or 'cpu'}.txt" for each in locks]
        return self.tool("lock_requirements", "requirements.in", *named, *options)

    def lock(self, *options, **settings):
        result = self.run(*options, **settings)
        assert result.returncode == 0, result.stderr
        return self.pins()

    def error(self, *options, **settings):
        result = self.run(*options, **settings)
        assert result.returncode != 0
        return result.stderr

    def text(self, accelerator="cpu"):
        return (self.folder / "locks" / f"{accelerator}.txt").read_text()

    def pins(self, accelerator="cpu"):
        return dict(
            re.findall(r"^(\S+)(?:==| @ )(\S+) \\\n +--hash=sha256:", self.text(accelerator), re.M)
        )

    def read(self, lock="locks/cpu.txt", processor="x86_64"):
        (read,) = json.loads(self.succeed("read_lock", f"{processor}={lock}"))
        return read["pins"]

    def fetch_pin(self, pin):
        """Returns the result of the tool, and its folder."""
        folder = Path(tempfile.mkdtemp(dir=self.folder.parent))
        (folder / "pin.json").write_text(json.dumps(pin))
        return self.tool("fetch_wheel", "pin.json", "download/cached", cwd=folder), folder

    def fetch(self, lock="locks/cpu.txt"):
        files = {}
        for result, folder in map(self.fetch_pin, self.read(lock)):
            assert result.returncode == 0, result.stderr
            files |= fetched(folder)
        return files

    def pip_install(self, requirements="requirements.in"):
        prefix = Path(tempfile.mkdtemp(dir=self.folder.parent))
        options = ["--ignore-installed", "--no-compile", f"--prefix={prefix}"]
        self.succeed("pip", "install", *options, "-r", requirements)
        return installed(prefix)
