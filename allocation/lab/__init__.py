"""Try policies on past logs or in simulation, with the code that serves. See docs/lab.md."""

from allocation.lab.log import LabError, Log, Rows
from allocation.lab.replaying import replay
from allocation.lab.reports import Estimate, Outcome, Report
from allocation.lab.settings import grid
from allocation.lab.simulation import Simulation, World, simulate

__all__ = [
    "Estimate",
    "LabError",
    "Log",
    "Outcome",
    "Report",
    "Rows",
    "Simulation",
    "World",
    "grid",
    "replay",
    "simulate",
]
