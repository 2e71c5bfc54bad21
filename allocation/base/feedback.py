"""Checks feedback and turns it into arrays, before any of it reaches a model."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from allocation.base.types import Feedback, Floats, Ints, PolicyError

# Larger rewards count as this much, which keeps sums of their squares finite.
MAX_REWARD = 1e100
MAX_POSITION = 63
MAX_TIME = 2.0**33 - 1


class FeedbackRows(NamedTuple):
    """Checked feedback. `sums` has three rows: impressions, reward and squared reward."""

    sums: Floats
    at: Floats | None
    position: Ints | None


def check_feedback(feedback: Feedback) -> FeedbackRows:
    size = len(feedback.arms)
    sums = np.empty((3, size))
    sums[0] = column("impressions", feedback.impressions, size, 1e18)
    sums[1] = rewards_of("reward", feedback.reward, size)
    sums[2] = column("reward_sq", feedback.reward_sq, size).clip(-(MAX_REWARD**2), MAX_REWARD**2)
    if feedback.contexts is not None:
        check_length("contexts", len(feedback.contexts), size)
    at = None if feedback.at is None else column("at", feedback.at, size, MAX_TIME)
    position = None
    if feedback.position is not None:
        position = column("position", feedback.position, size, 1e18).astype(np.int64)
        if size and position.min() < 1:
            raise PolicyError("position", "Positions count from 1.")
        position = np.minimum(position, MAX_POSITION)
    return FeedbackRows(sums, at, position)


def rewards_of(field: str, values: ArrayLike, size: int) -> Floats:
    return column(field, values, size, np.finfo(float).max).clip(-MAX_REWARD, MAX_REWARD)


def column(field: str, values: ArrayLike, size: int, limit: float = math.inf) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise PolicyError(field, "Expected numbers.") from None
    if numbers.ndim > 1:
        raise PolicyError(field, "Expected a flat sequence of numbers.")
    if numbers.ndim == 0:
        numbers = np.full(size, numbers)
    check_length(field, len(numbers), size)
    if size and not np.abs(numbers).max() <= limit:
        bad = numbers[~(np.abs(numbers) <= limit)][0]
        raise PolicyError(field, f"Expected finite numbers of a sensible size, not {bad}.")
    return numbers


def check_length(field: str, length: int, size: int) -> None:
    if length != size:
        raise PolicyError(field, f"Expected {size} values, one for each arm, not {length}.")
