"""The values that pass between a policy and its callers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyarms_sdk.errors import Refused

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Context = Mapping[str, Any] | Sequence[float] | Floats | None


class PolicyError(Refused, ValueError):
    """A setting or an input that a policy cannot use. `field` names it."""


class Arm(msgspec.Struct, omit_defaults=True, gc=False):
    """Something to serve. `features` is a JSON object or a vector; times are epoch seconds."""

    key: str
    categories: Sequence[str] = ()
    features: dict[str, Any] | list[float] | None = None
    score: float | None = None
    pinned: bool = False
    expires_at: float | None = None


class Choice(NamedTuple):
    """An arm, with the probability it had of filling its slot given the earlier slots."""

    arm: str
    probability: float


class Slate(NamedTuple):
    """One decision. Log `context` with it, and hand that back in `Feedback.contexts`.

    `sources` labels each slot with what put it there.
    """

    choices: list[Choice]
    context: dict[str, Any] | None = None
    sources: Sequence[str | None] | None = None


class Visit(msgspec.Struct, frozen=True, gc=False):
    """What the caller knows: named lists of keys, a user vector and clicks, oldest first.

    For a `stranger`, who may have named any unit, no ranking follows the unit's stored clicks.
    """

    unit: str = ""
    lists: Mapping[str, Sequence[str]] = {}
    vector: Sequence[float] | None = None
    recent: Sequence[str] = ()
    stranger: bool = False


class Seen(msgspec.Struct):
    """A unit's history: its impressions and clicks per arm, and its recent CTR."""

    impressions: Mapping[str, float] = {}
    clicks: Mapping[str, float] = {}
    ctr: float | None = None


class Feedback(NamedTuple):
    """What a policy learns from: changes to its sums, a row per arm shown or per group of those.

    A decision arrives as `impressions=1, reward=0` and its click, however late, as
    `impressions=0, reward=1` with the same `at`, `position` and context. Negatives undo rows.
    `arms` holds keys, or is an integer array of places in `Policy.keys`. `at` is the time of the
    impression in epoch seconds and `position` counts from 1. A number stands for a whole column.
    """

    arms: Sequence[str] | NDArray[Any]
    impressions: ArrayLike
    reward: ArrayLike
    reward_sq: ArrayLike
    at: ArrayLike | None = None
    position: ArrayLike | None = None
    contexts: Sequence[Context] | Floats | None = None
