"""What callers ask of the lab. The API, the forms and the commands share these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from allocation.lab import World
from manyarms_sdk.wire import Key

Policies = Annotated[list[str | dict[str, Any]], Meta(min_length=1, max_length=64)]
Seed = Annotated[int, Meta(ge=0, le=2**32)]


class Tuning(Struct, forbid_unknown_fields=True, kw_only=True):
    """A policy is a name, a spec in which a number may be a list, or text like `ucb:c=0.1,0.5`."""

    policies: Policies
    batch: Annotated[int, Meta(ge=1, le=10**6)] = 100
    delay_seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    seed: Seed = 0


class ExperimentReplay(Tuning, kw_only=True):
    """Without `bucket`, the log is that of the buckets that explored most; `*` is all of them."""

    bucket: Key | None = None


class FileReplay(Tuning, kw_only=True):
    """Open Bandit's layout and Vowpal Wabbit's text are recognised, and need no columns named."""

    arm: Key | None = None
    click: Key | None = None
    probability: Key | None = None
    position: Key | None = None
    decision: Key | None = None
    time: Key | None = None
    category: Key | None = None
    context: Annotated[list[Key], Meta(max_length=200)] = []
    uniform: bool = False
    encoding: str = "utf-8"
    timezone: str = "UTC"
    decimal: Literal["point", "comma"] | None = None
    sheet: Key | None = None


class SimulationSpec(Struct, forbid_unknown_fields=True, kw_only=True):
    """Give a `world`, or an `experiment` whose posterior supplies the rates."""

    policies: Policies
    world: World | None = None
    experiment: Key | None = None
    rounds: Annotated[int, Meta(ge=1, le=10**8)] = 20_000
    runs: Annotated[int, Meta(ge=1, le=1000)] = 20
    batch: Annotated[int, Meta(ge=1, le=10**6)] = 100
    seed: Seed = 0


class DraftSpec(Struct, forbid_unknown_fields=True, kw_only=True):
    """`policies` are labels from the replay; by default, the first few on its frontier."""

    key: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    policies: Annotated[list[str], Meta(max_length=19)] = []
