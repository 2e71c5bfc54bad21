"""Skip-gram with negative sampling. On clicks it is Item2vec (Barkan and Koenigstein, 2016)."""

from collections.abc import Iterator

import numpy as np

from allocation.base.types import Floats, Floats32
from allocation.embeddings.corpus import Corpus
from allocation.embeddings.training_inputs import LearnedTables, TrainingInputs
from allocation.extras import require

NOISE_POWER = 0.75
WIDEST = 100
RATE, LAST_RATE = 0.1, 0.0005
# The weight of a history beside popularity, chosen on held-out clicks.
TASTE = 0.4
_BATCH = 200_000


def learn(training: TrainingInputs) -> LearnedTables:
    epochs = training.epochs(len(training.corpus.clicks), 2e6, 3, 20)
    return skip_gram(training, training.corpus, epochs, TASTE)


def skip_gram(training: TrainingInputs, text: Corpus, epochs: int, taste: float) -> LearnedTables:
    settings, size = training.settings, len(text.items)
    seen = text.counts()
    inputs = training.noise(size, 0.5 / settings.dimensions) * (seen > 0)[:, None]
    inputs = training.resume("item_inputs", inputs)
    outputs = training.resume("targets", np.zeros_like(inputs))
    if seen.any():
        _fit(training, text, epochs, inputs, outputs)
    vectors = inputs - common_part(training, inputs) * inputs.any(axis=1, keepdims=True)
    return LearnedTables(vectors, taste * vectors, outputs, state={"item_inputs": inputs})


def _fit(
    training: TrainingInputs, text: Corpus, epochs: int, inputs: Floats32, outputs: Floats32
) -> None:
    settings, seen = training.settings, noise_counts(training, text)
    used = np.flatnonzero(seen)
    model = require("gensim.models", "Skip-gram training").Word2Vec(
        vector_size=settings.dimensions,
        sg=1,
        window=settings.window or WIDEST,
        shrink_windows=settings.window > 0,
        negative=settings.negatives,
        ns_exponent=NOISE_POWER,
        min_count=1,
        sample=0,
        sorted_vocab=0,
        workers=1,  # With more, the same seed would not give the same vectors.
        seed=settings.seed,
    )
    model.build_vocab_from_freq(dict(zip(used.tolist(), map(int, seen[used]), strict=True)))
    rows = model.wv.index_to_key
    model.wv.vectors[:], model.syn1neg[:] = inputs[rows], outputs[rows]
    total, done = epochs * len(text.clicks), 0
    for _ in range(epochs):
        # In batches from this thread: an error raised inside one of gensim's would hang it.
        for batch, words in _batches(text, training.rng):
            training.progress(done / total, "Learning from sequences")
            start, end = np.interp([done, done + words], [0, total], [RATE, LAST_RATE])
            model.min_alpha_yet_reached = model.alpha = start
            model.train(batch, total_words=words, epochs=1, start_alpha=start, end_alpha=end)
            done += words
    inputs[rows], outputs[rows] = model.wv.vectors, model.syn1neg


def noise_counts(training: TrainingInputs, text: Corpus) -> Floats:
    """How often each item is drawn as a negative, before NOISE_POWER.

    Earlier versions' clicks count too, or a day of one topic would push that topic apart.
    """
    counts = text.counts()
    earlier = np.maximum(training.counts - training.corpus.counts(), 0)
    return np.ceil(counts + earlier * len(text.clicks) / max(len(training.corpus.clicks), 1))


def common_part(training: TrainingInputs, inputs: Floats32) -> Floats32:
    """The average click's vector, to be taken from every item's.

    Negative sampling has no bias term, so it spends a direction that all inputs share on how
    common items are. Left in, it makes all items look alike and drowns a unit's taste.
    """
    weights = training.counts * inputs.any(axis=1)
    return np.asarray(weights @ inputs / weights.sum(), np.float32)


def _batches(text: Corpus, rng: np.random.Generator) -> Iterator[tuple[list[list[int]], int]]:
    batch: list[list[int]] = []
    words = 0
    for place in rng.permutation(len(text.starts) - 1):
        sequence = text.clicks[text.starts[place] : text.starts[place + 1]].tolist()
        # gensim drops what lies beyond 10,000 words of a sentence.
        batch += [sequence[start : start + 10_000] for start in range(0, len(sequence), 10_000)]
        words += len(sequence)
        if words >= _BATCH:
            yield batch, words
            batch, words = [], 0
    if words:
        yield batch, words
