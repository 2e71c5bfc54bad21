"""Fits a network's weights with JAX and optax."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from allocation.base.types import Floats, Ints
from allocation.ranking.examples import Encoded, Minibatch
from allocation.ranking.network import LOWER, Weights
from allocation.ranking.objectives import loss

BATCH, RATE, DECAY = 512, 0.005, 0.1
# What is kept is a running mean of the weights, over about this many steps.
SMOOTHING = 30
# A round is half a pass over the rows. Training stops early after PATIENCE without a gain.
ROUNDS, PATIENCE, MIN_STEPS = 40, 3, 25
CHECKED_SHARE = 0.1
# A Gaussian prior on each arm's own weights, so that a few lucky clicks do not move them far.
KEY_PRIOR = 10.0
# Arms are hidden at random, so that the features learn to stand in for one that is new.
HIDDEN_KEYS = 0.1


def fit(
    objective: str,
    start: Weights,
    data: Encoded,
    labels: Floats,
    rows: Ints,
    *,
    upper_only: bool,
    seed: int,
    progress: Callable[[float], None],
) -> Weights:
    """The weights that did best on a share of the slates that was set aside."""
    rng, usual = np.random.default_rng(seed), float(labels[rows, -1].mean())
    slate = data.examples.slate[rows]
    aside = (rng.random(slate.max() + 1) < CHECKED_SHARE)[slate]
    checked, rows = (rows[aside], rows[~aside]) if 0 < aside.sum() < len(rows) else (rows, rows)
    frozen = {name: start[name] for name in LOWER if upper_only}
    learnt = {name: values for name, values in start.items() if name not in frozen}
    decayed = {name: values.ndim > 1 for name, values in learnt.items()}
    optimiser = optax.chain(
        optax.clip_by_global_norm(5.0), optax.adamw(RATE, weight_decay=DECAY, mask=decayed)
    )

    def cost(learnt: Weights, frozen: Weights, batch: Minibatch, wanted: Any) -> Any:
        weights = frozen | learnt
        lost = loss(jnp, objective, batch.logits(jnp, weights), wanted, usual).mean()
        return lost + KEY_PRIOR / len(rows) * (weights["key"] ** 2).sum()

    @jax.jit
    def step(learnt: Weights, mean: Weights, state: Any, *given: Any) -> Any:
        updates, state = optimiser.update(jax.grad(cost)(learnt, *given), state, learnt)
        learnt = optax.apply_updates(learnt, updates)
        return learnt, optax.incremental_update(learnt, mean, 1 / SMOOTHING), state

    def check(weights: Weights) -> float:
        logits = data.logits(weights, checked)
        return float(loss(np, objective, logits, labels[checked], usual).mean())

    # On the processor, even where JAX has a GPU: the network is too small to gain from one.
    with jax.default_device(jax.devices("cpu")[0]):
        state, mean, held = optimiser.init(learnt), learnt, jax.device_put(frozen)
        best, lowest, idle = start, check(start), 0
        steps, targets = max(len(rows) // (2 * BATCH), MIN_STEPS), labels.astype(np.float32)
        for done in range(ROUNDS):
            order = np.resize(rng.permutation(rows), (steps, BATCH))
            for number, part in enumerate(order):
                batch = data.batch(part)
                batch.items.row[rng.random(BATCH) < HIDDEN_KEYS] = 0
                learnt, mean, state = step(learnt, mean, state, held, batch, targets[part])
                # Most runs end early, so the first rounds count for most.
                progress(1 - math.exp(-(done + number / steps) / 8))
            weights = frozen | {name: np.asarray(values) for name, values in mean.items()}
            if (lost := check(weights)) < lowest:
                best, lowest, idle = weights, lost, 0
            elif (idle := idle + 1) >= PATIENCE:
                break
    return best
