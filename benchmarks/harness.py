"""What every benchmark shares: figures beside their targets, peers' environments, and wrk.

report = Report("Serving")
report.add("plain DRF view", peer.per_second, "requests/s")
report.add("assign over plain DRF", ours.per_second / peer.per_second, "×", at_least=8)
report.finish()
"""

import json
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from rich.console import Console
from rich.table import Table
from rich.text import Text

PEERS = Path(__file__).resolve().parent / ".peers"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {_number(bound)}" for sign, bound in bounds if bound is not None)

    @property
    def met(self) -> bool:
        """Written so that a NaN misses any target."""
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


@dataclass
class Report:
    title: str
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(
        self,
        name: str,
        value: float,
        unit: str = "",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Record a figure. One without a target, such as a peer's, is only shown."""
        self.figures.append(Figure(name, float(value), unit, at_least, at_most))
        print(f"  {name}: {_number(float(value))} {unit}", file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def finish(self) -> NoReturn:
        """Print the table and exit, with status 1 if a target was missed."""
        table = Table("Figure", "Measured", "Unit", "Target", "", title=self.title, box=None)
        table.columns[1].justify = "right"
        for figure in self.figures:
            outcome = Text("met", "green") if figure.met else Text("MISSED", "bold red")
            cells = (figure.name, _number(figure.value), figure.unit, figure.target)
            table.add_row(*map(Text, cells), outcome if figure.target else "")
        console = Console(width=None if sys.stdout.isatty() else 160, markup=False, highlight=False)
        console.print(table)
        for line in (*self.notes, hardware()):
            console.print(line)
        sys.exit(0 if all(figure.met for figure in self.figures) else 1)


def _number(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) and abs(value) >= 1000 else f"{value:.4g}"


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    gibibytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, {gibibytes:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"load average {os.getloadavg()[0]:.1f}"
    )


def peer_python(name: str, packages: Sequence[str], python: str | None = None) -> Path:
    """The interpreter of a cached environment that holds a peer, apart from our dependencies.

    `python` is a path or a version such as "3.12"; the default is this interpreter.
    """
    folder = PEERS / name
    interpreter = folder / "bin" / "python"
    stamp = folder / "installed.json"
    wanted = json.dumps([python, *packages])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {' '.join(packages)} in {folder}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        shutil.rmtree(folder, ignore_errors=True)
        base = python or sys.executable
        subprocess.run([*uv, "venv", "--no-project", "--python", base, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", interpreter, *packages], check=True)
        stamp.write_text(wanted)
    return interpreter


@dataclass(frozen=True)
class Load:
    requests: int
    per_second: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    errors: int
    """Replies of 400 and above, timeouts and broken connections."""


_SUMMARY = """
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n[%d, %f, %f, %f, %f, %d]\\n",
    summary.requests, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(95) / 1e3, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""

_POST = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
local body, sent = [==[%s]==], %d
function request()
  sent = sent + 1
  return wrk.format(nil, nil, nil, (body:gsub("{n}", string.format("%%d", sent))))
end
"""


def wrk(
    url: str,
    *,
    body: str | None = None,
    headers: Mapping[str, str] | None = None,
    seconds: int = 10,
    connections: int = 64,
    first: int = 0,
    script: str = "",
) -> Load:
    """Load `url` from one wrk thread.

    A `body` is POSTed as JSON, each `{n}` in it replaced by a counter that starts after `first`.
    `script` is further Lua, for requests that a counter cannot make.
    """
    program = shutil.which("wrk") or sys.exit("This benchmark needs wrk. Please install it.")
    options = [f"--header={name}: {value}" for name, value in (headers or {}).items()]
    options += ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as lua:
        lua.write(_SUMMARY + ("" if body is None else _POST % (body, first)) + script)
        lua.flush()
        output = subprocess.check_output([program, *options, "-s", lua.name, url], text=True)
    return Load(*json.loads(output.splitlines()[-1]))
