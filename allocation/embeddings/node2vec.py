"""DeepWalk (Perozzi, Al-Rfou and Skiena, 2014) and Node2vec: skip-gram over random walks."""

from dataclasses import replace

import numpy as np

from allocation.base.types import PolicyError
from allocation.embeddings.corpus import Corpus
from allocation.embeddings.graph import attribute_graph, click_graph
from allocation.embeddings.skipgram import skip_gram
from allocation.embeddings.training_inputs import LearnedTables, TrainingInputs
from allocation.embeddings.walks import random_walks
from allocation.neighbours.index import part

MAX_STEPS = 500_000_000
# More than for Item2vec, since a walk soon forgets where it was and so understates likeness.
TASTE = 1.0


def learn(training: TrainingInputs) -> LearnedTables:
    return skip_gram(*walked(training), TASTE)


def walked(training: TrainingInputs) -> tuple[TrainingInputs, Corpus, int]:
    """Walk the graph. Returns the inputs for the next step, the walks, and how many epochs."""
    settings, rng = training.settings, training.rng
    graph = click_graph(training.corpus)
    if settings.attribute_edges:
        graph = graph + settings.attribute_edges * attribute_graph(training.side, rng)
    linked = np.flatnonzero(np.diff(graph.indptr))
    if (steps := len(linked) * settings.walks * settings.walk_length) > MAX_STEPS:
        message = f"That is {steps:,} steps, over the limit of {MAX_STEPS:,}. Take fewer walks."
        raise PolicyError("walks", message)
    p, q = (settings.p, settings.q) if settings.method == "node2vec" else (1.0, 1.0)
    starts = rng.permutation(np.repeat(linked, settings.walks))
    progress = part(training.progress, 0, 0.1)
    walks = random_walks(graph, starts, settings.walk_length, rng, p, q, progress)
    text = Corpus(
        training.corpus.items, walks.ravel(), np.arange(0, steps + 1, settings.walk_length)
    )
    rest = replace(training, progress=part(training.progress, 0.1, 1))
    return rest, text, training.epochs(steps, 2e6, 1, 10)
