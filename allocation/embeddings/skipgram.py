"""Skip-gram with negative sampling. On clicks it is Item2vec (Barkan and Koenigstein, 2016)."""

from collections.abc import Iterator

import numpy as np

from allocation.embeddings.corpus import Corpus
from allocation.embeddings.lesson import Learned, Lesson
from allocation.extras import require
from allocation.types import Floats

NOISE_POWER = 0.75
WIDEST = 100
RATE, LAST_RATE = 0.025, 0.0005
_LOT = 200_000


def learn(lesson: Lesson) -> Learned:
    return skip_gram(lesson, lesson.corpus, lesson.epochs(len(lesson.corpus.clicks), 2e6, 3, 50))


def skip_gram(lesson: Lesson, text: Corpus, epochs: int) -> Learned:
    settings, size = lesson.settings, len(text.items)
    seen = text.counts()
    used = np.flatnonzero(seen)
    inputs = lesson.noise(size, 0.5 / settings.dimensions) * (seen > 0)[:, None]
    inputs = lesson.resume("queries", inputs)
    outputs = lesson.resume("targets", np.zeros_like(inputs))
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
        # In lots from this thread: an error raised inside one of gensim's would hang it.
        for lot, words in _lots(text, lesson.rng):
            lesson.progress(done / total, "Learning from sequences")
            start, end = np.interp([done, done + words], [0, total], [RATE, LAST_RATE])
            model.min_alpha_yet_reached = model.alpha = start
            model.train(lot, total_words=words, epochs=1, start_alpha=start, end_alpha=end)
            done += words
    inputs[rows], outputs[rows] = model.wv.vectors, model.syn1neg
    return Learned(inputs, inputs, outputs, noise_bias(lesson))


def noise_bias(lesson: Lesson) -> Floats:
    """Negative sampling learns each item's odds against the noise, so the noise is added back."""
    return NOISE_POWER * np.log(lesson.counts + 0.5)


def _lots(text: Corpus, rng: np.random.Generator) -> Iterator[tuple[list[list[int]], int]]:
    lot: list[list[int]] = []
    words = 0
    for place in rng.permutation(len(text.starts) - 1):
        sequence = text.clicks[text.starts[place] : text.starts[place + 1]].tolist()
        # gensim drops what lies beyond 10,000 words of a sentence.
        lot += [sequence[start : start + 10_000] for start in range(0, len(sequence), 10_000)]
        words += len(sequence)
        if words >= _LOT:
            yield lot, words
            lot, words = [], 0
    if words:
        yield lot, words
