"""Try policies on past logs or in simulation, with the code that serves. See docs/lab.md."""

from allocation.lab.log import LabError, Log, LogRows
from allocation.lab.replaying import replay
from allocation.lab.reports import PolicyResult, PolicyValue, ReplayReport
from allocation.lab.settings import grid
from allocation.lab.simulation import Simulation, World, simulate

__all__ = [
    "LabError",
    "Log",
    "LogRows",
    "PolicyResult",
    "PolicyValue",
    "ReplayReport",
    "Simulation",
    "World",
    "grid",
    "replay",
    "simulate",
]
