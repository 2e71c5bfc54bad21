"""A two-tower model of the next click, by sampled softmax with its correction (Yi and others, 2019).

Each tower gives an item the sum of a vector of its own and the mean of its tokens' vectors. The
unit's tower then pools its latest clicks, so serving it is one weighted sum and needs no JAX.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from allocation.embeddings.corpus import Rows
from allocation.embeddings.embedding import HISTORY, RECENCY
from allocation.embeddings.lesson import Learned, Lesson
from allocation.embeddings.tokens import Side

BLOCKS, BLOCK = 16, 64  # A batch is runs of successive clicks, which share their histories.
NEGATIVES = 512
MAX_TOKENS = 24
RATE = 0.1
DECAY = 0.01
LATER = 1.0
Tables = dict[str, jax.Array]


def learn(lesson: Lesson) -> Learned:
    corpus, rng, size = lesson.corpus, lesson.rng, len(lesson.counts)
    side = lesson.side.fewest(MAX_TOKENS)
    clicked, kinds = lesson.counts > 0, side.matrix.shape[1]
    # Items, then tokens, then a row for padding. Each tower has a table, so sparse steps are cheap.
    start = {
        tower: np.vstack(
            [
                lesson.resume(f"item_{tower}", lesson.noise(size, 0.03) * clicked[:, None]),
                lesson.resume_tokens(f"token_{tower}", lesson.noise(kinds, 0.03)),
                lesson.noise(1, 0),
            ]
        )
        for tower in ("query", "target")
    }
    tables = {tower: jnp.array(table) for tower, table in start.items()}
    squares = {tower: jnp.full(len(table), 0.1) for tower, table in start.items()}
    bias = np.log(lesson.counts + 0.5)
    noise = lesson.counts**0.75
    noise /= noise.sum()
    cumulative = noise.cumsum()
    offsets = (bias - np.log(noise + 1e-30)).astype(np.float32) * clicked
    parts = _parts(side)
    owners = np.repeat(np.arange(len(corpus.starts) - 1, dtype=np.int32), np.diff(corpus.starts))
    per_epoch = -(-len(corpus.clicks) // (BLOCK * BLOCKS))
    steps = per_epoch * lesson.epochs(per_epoch, 2000, 2, 100)
    for step in range(steps):
        if step % 20 == 0:
            lesson.progress(step / steps, "Learning what comes next")
        firsts = rng.integers(1 - BLOCK, len(corpus.clicks), (BLOCKS, 1))
        places = firsts + np.arange(-HISTORY, BLOCK + HISTORY)
        items = corpus.clicks.take(places, mode="clip")
        units = np.where(
            (places >= 0) & (places < len(owners)), owners.take(places, mode="clip"), -1
        )
        negatives = cumulative.searchsorted(rng.random(NEGATIVES) * cumulative[-1])
        targets = np.concatenate([items[:, HISTORY:-HISTORY].ravel(), negatives])
        rows = {"query": parts[items.ravel()], "target": parts[targets]}
        rate = RATE * min(1, 2 * (1 - step / steps))
        tables, squares = _step(tables, squares, rows, units, offsets[targets], rate)
    final = {tower: np.asarray(table) for tower, table in tables.items()}
    state = {f"item_{tower}": table[:size] for tower, table in final.items()}
    state |= {f"token_{tower}": table[size:-1] for tower, table in final.items()}
    queries, following = (t[:size] + side.means() @ t[size:-1] for t in final.values())
    return Learned(following, queries, following, bias, state["token_target"], state)


def _parts(side: Side) -> Rows:
    """Each item's rows in a table: its own, then its tokens', then -1."""
    size, lengths = side.matrix.shape[0], np.diff(side.matrix.indptr)
    parts = np.full((size, 1 + lengths.max()), -1, np.int32)
    parts[:, 0] = np.arange(size)
    parts[:, 1:][np.arange(lengths.max()) < lengths[:, None]] = size + side.matrix.indices
    return parts


def _loss(vectors: Tables, units: jax.Array, offsets: jax.Array) -> jax.Array:
    lag = np.arange(HISTORY, HISTORY + BLOCK)[:, None] - np.arange(BLOCK + 2 * HISTORY)
    near = (abs(lag) <= HISTORY) & (lag != 0)
    band = near * RECENCY.take(abs(lag) - 1, mode="clip") * np.where(lag > 0, 1, LATER)
    centres = units[:, HISTORY:-HISTORY, None]
    weights = band * ((centres == units[:, None]) & (centres >= 0))
    total = weights.sum(axis=-1, keepdims=True)
    history = vectors["query"].reshape(BLOCKS, BLOCK + 2 * HISTORY, -1)
    query = (weights @ history / jnp.maximum(total, 1e-6) ** POOL).reshape(BLOCKS * BLOCK, -1)
    count = len(query)
    right = (query * vectors["target"][:count]).sum(axis=1) + offsets[:count]
    wrong = query @ vectors["target"][count:].T + offsets[count:]
    losses = jnp.logaddexp(right, jax.nn.logsumexp(wrong, axis=1)) - right
    return (losses * (total.ravel() > 0)).sum()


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


POOL = 0.5
