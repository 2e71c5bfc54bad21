"""A two-tower model of the next click, by corrected sampled softmax (Yi and others, 2019).

Each tower gives an item the sum of a vector of its own and the mean of its tokens' vectors. The
unit's tower then pools its latest clicks, so serving it is one weighted sum and needs no JAX.
"""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from allocation.base.types import Floats32
from allocation.embeddings.corpus import Rows
from allocation.embeddings.embedding import HISTORY, RECENCY
from allocation.embeddings.skipgram import NOISE_POWER
from allocation.embeddings.tokens import SideInformation
from allocation.embeddings.training_inputs import LearnedTables, TrainingInputs

BLOCKS, BLOCK = 16, 64  # A batch is runs of successive clicks, which share their histories.
NEGATIVES = 512
MAX_TOKENS = 24
RATE = 0.1
DECAY = 0.01
Tables = dict[str, jax.Array]


def learn(training: TrainingInputs) -> LearnedTables:
    size, side = len(training.counts), training.side.fewest(MAX_TOKENS)
    rows = size + side.matrix.shape[1] + 1  # Items, then tokens, then one for padding.
    tables, squares = {}, {}
    for tower in ("query", "target"):
        fresh = training.noise(rows, 0.03)
        fresh[:size][training.counts == 0] = fresh[-1] = 0
        tables[tower] = _resumed(training, tower, fresh)
        # Adagrad's sums are kept too, or a few new clicks would undo what many old ones taught.
        squares[tower] = _resumed(training, f"{tower}_squares", np.full(rows, 0.1, np.float32))
    per_epoch = -(-len(training.corpus.clicks) // (BLOCK * BLOCKS))
    steps = per_epoch * training.epochs(per_epoch, 1200, 3, 10)
    if steps and not training.settings.epochs:
        steps = max(steps, 40)
    for step, batch in zip(range(steps), _batches(training, _parts(side)), strict=False):
        if step % 20 == 0:
            jax.block_until_ready(tables)  # type: ignore[no-untyped-call]
            training.progress(step / steps, "Learning what comes next")
        tables, squares = _step(tables, squares, *batch, RATE * min(1, 2 * (1 - step / steps)))
    state = {}
    for name, table in (tables | {f"{t}_squares": sums for t, sums in squares.items()}).items():
        state[f"item_{name}"], state[f"token_{name}"] = np.split(np.asarray(table)[:-1], [size])
    queries, targets = (
        state[f"item_{tower}"] + side.means() @ state[f"token_{tower}"]
        for tower in ("query", "target")
    )
    return LearnedTables(targets, queries, targets, state["token_target"], state)


def _resumed(training: TrainingInputs, name: str, table: Floats32) -> jax.Array:
    size = len(training.counts)
    training.resume(f"item_{name}", table[:size])
    training.resume_tokens(f"token_{name}", table[size:])
    return jnp.array(table)


def _batches(
    training: TrainingInputs, parts: Rows
) -> Iterator[tuple[dict[str, Rows], Rows, Floats32]]:
    """Each tower's rows, the unit that made each click, and what to add to each target's score."""
    clicks, owners, rng = training.corpus.clicks, training.corpus.owners(), training.rng
    cumulative = np.cumsum(training.counts**NOISE_POWER)
    # Popularity is given, so the towers learn only taste. The negatives' log chance is taken off.
    offsets = np.log((training.counts + 0.5) / np.maximum(training.counts, 1) ** NOISE_POWER)
    while True:
        firsts = rng.integers(1 - BLOCK, len(clicks), (BLOCKS, 1))
        places = firsts + np.arange(-HISTORY, BLOCK + HISTORY)
        items, units = clicks.take(places, mode="clip"), owners.take(places, mode="clip")
        units[(places < 0) | (places >= len(clicks))] = -1
        negatives = cumulative.searchsorted(rng.random(NEGATIVES) * cumulative[-1])
        targets = np.concatenate([items[:, HISTORY:-HISTORY].ravel(), negatives])
        rows = {"query": parts[items.ravel()], "target": parts[targets]}
        yield rows, units, offsets[targets].astype(np.float32)


def _parts(side: SideInformation) -> Rows:
    """Each item's rows in a table: its own, then its tokens', then -1."""
    size, lengths = side.matrix.shape[0], np.diff(side.matrix.indptr)
    parts = np.full((size, 1 + lengths.max()), -1, np.int32)
    parts[:, 0] = np.arange(size)
    parts[:, 1:][np.arange(lengths.max()) < lengths[:, None]] = size + side.matrix.indices
    return parts


def _loss(vectors: Tables, units: jax.Array, offsets: jax.Array) -> jax.Array:
    """The softmax loss of predicting each click from those on both sides, as clicks are scarce."""
    lag = np.arange(HISTORY, HISTORY + BLOCK)[:, None] - np.arange(BLOCK + 2 * HISTORY)
    near = (abs(lag) <= HISTORY) & (lag != 0)
    band = near * RECENCY.take(abs(lag) - 1, mode="clip")
    centres = units[:, HISTORY:-HISTORY, None]
    weights = band * ((centres == units[:, None]) & (centres >= 0))
    total = weights.sum(axis=-1, keepdims=True)
    history = vectors["query"].reshape(BLOCKS, BLOCK + 2 * HISTORY, -1)
    query = (weights @ history / jnp.sqrt(total + 1e-9)).reshape(BLOCKS * BLOCK, -1)
    count = len(query)
    right = (query * vectors["target"][:count]).sum(axis=1) + offsets[:count]
    wrong = query @ vectors["target"][count:].T + offsets[count:]
    losses = jnp.logaddexp(right, jax.nn.logsumexp(wrong, axis=1)) - right
    return jnp.sum(losses * (total.ravel() > 0))


@partial(jax.jit, donate_argnums=(0, 1))
def _step(
    tables: Tables, squares: Tables, rows: Tables, units: jax.Array, offsets: jax.Array, rate: float
) -> tuple[Tables, Tables]:
    """Adagrad on the batch's rows alone: a dense step would cost as much as the whole catalogue."""
    found, shares = {}, {}
    for tower, parts in rows.items():
        tokens = parts[:, 1:] >= 0
        each = tokens / jnp.maximum(tokens.sum(axis=1, keepdims=True), 1)
        shares[tower] = jnp.pad(each, ((0, 0), (1, 0)), constant_values=1)[..., None]
        found[tower] = tables[tower][parts]
    vectors = {tower: (found[tower] * shares[tower]).sum(axis=1) for tower in rows}
    slopes = jax.grad(_loss)(vectors, units, offsets)
    for tower, parts in rows.items():
        slope = shares[tower] * (slopes[tower][:, None] + DECAY * found[tower])
        squares[tower] = squares[tower].at[parts].add((slope**2).mean(axis=-1))
        pace = rate / jnp.sqrt(squares[tower][parts])
        tables[tower] = tables[tower].at[parts].add(-pace[..., None] * slope)
    return tables, squares
