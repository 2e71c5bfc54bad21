"""What a ranker predicts, and the loss that it is trained and judged by.

`xp` is NumPy, or in training `jax.numpy`. Logits and labels have a column for each tower.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from allocation.base.types import Floats

Array: TypeAlias = Any

TOWERS = {"clicks": 1, "watch_time": 1, "conversion": 2}
# Longer times count as this quantile of those above 0, or a player left on would rule the fit.
LONGEST = 0.999


def labels_of(objective: str, reward: Floats, click: Floats) -> Floats:
    if objective == "watch_time":
        longest = np.quantile(reward[reward > 0], LONGEST) if (reward > 0).any() else 0.0
        return np.clip(reward, 0.0, longest)[:, None]
    reward = reward.clip(0, 1)
    if objective == "clicks":
        return reward[:, None]
    # A conversion proves a click, even one that was not reported.
    return np.column_stack([np.maximum(click.clip(0, 1), reward), reward])


def log_expected(xp: Any, objective: str, logits: Array) -> Array:
    """The logarithm of an impression's expected reward, by which candidates are ranked."""
    if objective == "watch_time":
        return logits[:, 0]
    return -xp.logaddexp(0, -logits).sum(axis=1)


def loss(xp: Any, objective: str, logits: Array, labels: Array, usual: float) -> Array:
    """Each row's cross-entropy. Times are counted in multiples of `usual`."""
    first, label = logits[:, 0], labels[:, 0]
    if objective == "watch_time":
        # Each row is a negative, and a positive weighted by its time: the odds are the mean time.
        first = first - np.log(usual).item()
        return label / usual * xp.logaddexp(0, -first) + xp.logaddexp(0, first)
    clicks = xp.logaddexp(0, first) - label * first
    if objective == "clicks":
        return clicks
    # ESMM: the second tower is seen only through pCTR × pCVR, over all impressions.
    both = log_expected(xp, objective, logits)
    neither = xp.logaddexp(-xp.logaddexp(0, first), both - logits[:, 1])
    return clicks - labels[:, 1] * both - (1 - labels[:, 1]) * neither


def logits_of(objective: str, means: Floats) -> Floats:
    """The logits that predict these mean labels."""
    means = np.maximum(means, 1e-9)
    if objective == "watch_time":
        return np.log(means)
    rates = means / np.concatenate([np.ones_like(means[..., :1]), means[..., :-1]], axis=-1)
    rates = rates.clip(1e-6, 1 - 1e-6)
    logits: Floats = np.log(rates / (1 - rates))
    return logits


class HeldOutScores(NamedTuple):
    """How well a ranker predicts. `calibration` is the predicted reward over the real one."""

    loss: float
    auc: float | None
    calibration: float | None


def figures_of(objective: str, logits: Floats, labels: Floats) -> HeldOutScores:
    reward, score = labels[:, -1], log_expected(np, objective, logits)
    mean = float(reward.mean())
    lost = float(loss(np, objective, logits, labels, mean or 1.0).mean())
    against = np.ones(len(reward)) if objective == "watch_time" else 1 - reward
    calibration = float(np.exp(score.clip(max=300)).mean() / mean) if mean else None
    return HeldOutScores(lost, auc(score, reward, against), calibration)


def auc(score: Floats, positive: Floats, negative: Floats) -> float | None:
    """The chance that a positive outranks a negative, where each row weighs so much as either."""
    _, level = np.unique(score, return_inverse=True)
    above, below = np.bincount(level, positive), np.bincount(level, negative)
    pairs = above.sum() * below.sum()
    return float(above @ (below.cumsum() - below / 2) / pairs) if pairs else None
