"""What callers ask of the lab. The API, the forms and the commands share these."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from allocation.lab import World
from experiments.core.file_options import TimedFileOptions
from manyarms_sdk.wire import Key

# A policy is a name, a spec in which a number may be a list, or text like `ucb:c=0.1,0.5`.
Policies = Annotated[list[str | dict[str, Any]], Meta(min_length=1, max_length=64)]
BatchSize = Annotated[int, Meta(ge=1, le=10**6)]
Delay = Annotated[float, Meta(ge=0, le=1e9)]
Seed = Annotated[int, Meta(ge=0, le=2**32)]


class ExperimentReplay(Struct, forbid_unknown_fields=True, kw_only=True):
    """A replay of an experiment's log: by default its most exploring buckets; `*` is all."""

    policies: Policies
    batch: BatchSize = 100
    delay_seconds: Delay = 0.0
    seed: Seed = 0
    bucket: Key | None = None


class FileReplay(TimedFileOptions, kw_only=True):
    """A replay of a file. Open Bandit's layout and Vowpal Wabbit's text need no columns named."""

    policies: Policies
    batch: BatchSize = 100
    delay_seconds: Delay = 0.0
    seed: Seed = 0
    arm: Key | None = None
    click: Key | None = None
    probability: Key | None = None
    position: Key | None = None
    decision: Key | None = None
    time: Key | None = None
    category: Key | None = None
    context: Annotated[list[Key], Meta(max_length=200)] = []
    uniform: bool = False


ReplaySpec = ExperimentReplay | FileReplay


class SimulationSpec(Struct, forbid_unknown_fields=True, kw_only=True):
    """A simulation of a given `world`, or of rates drawn from an `experiment`'s posterior."""

    policies: Policies
    world: World | None = None
    experiment: Key | None = None
    rounds: Annotated[int, Meta(ge=1, le=10**8)] = 20_000
    runs: Annotated[int, Meta(ge=1, le=1000)] = 20
    batch: BatchSize = 100
    seed: Seed = 0


class DraftSpec(Struct, forbid_unknown_fields=True, kw_only=True):
    """A draft from a replay. `policies` are its labels: by default, the first on its frontier."""

    key: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    policies: Annotated[list[str], Meta(max_length=19)] = []
