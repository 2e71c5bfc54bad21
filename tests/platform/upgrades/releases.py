"""An earlier release: the files that it left, and its own code, from the repository's history."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import require, unavailable
from tests.support.site import Site

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


@dataclass(frozen=True)
class Release:
    commit: str

    @property
    def folder(self):
        return HERE / self.commit

    @property
    def backup(self):
        return self.folder / "site.backup"

    @property
    def archive(self):
        return self.folder / "archive"

    @property
    def record(self):
        """What the release answered when its backup was taken, and its keys."""
        return self.folder / "answers.json"

    def answers(self):
        return json.loads(self.record.read_text())

    def site(self, scratch, env):
        """A site that runs this release's code, with its data in `scratch`. It is not started."""
        code = self._unpacked(scratch / "code")
        path = os.pathsep.join(str(code / part) for part in (".", "platform", "sdk/python"))
        # Without -P, Python would find today's code in the working directory.
        program = (_python_for(code), "-P", "-m", "manyarms")
        return Site(scratch / "data", env=env | {"PYTHONPATH": path}, program=program)

    def _unpacked(self, folder):
        tar = subprocess.run(
            [require("git"), "archive", self.commit], cwd=ROOT, capture_output=True
        )
        if tar.returncode:
            unavailable(f"commit {self.commit} is not in this copy's history: use a full clone")
        folder.mkdir()
        subprocess.run([require("tar"), "-x", "-C", folder], input=tar.stdout, check=True)
        return folder


def releases():
    return [Release(backup.parent.name) for backup in sorted(HERE.glob("*/site.backup"))]


def _python_for(code):
    """This Python while it has every package that the release pinned, or else a new one."""
    if _pins(code) <= _pins(ROOT):
        return sys.executable
    uv, venv = (sys.executable, "-m", "uv", "--quiet"), code.with_name("venv")
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    install = ("pip", "install", "--python", venv, "--constraint", code / "requirements.txt")
    subprocess.run([*uv, *install, f"{code}[ml]"], check=True)
    return str(venv / "bin" / "python")


def _pins(code):
    lines = (code / "requirements.txt").read_text().splitlines()
    return {line.split()[0] for line in lines if "==" in line}
