"""Hit rate at 10 for each embedding on KuaiRand, and for videos withheld from training."""

from collections.abc import Callable

import numpy as np

from allocation.embeddings import METHODS, Corpus, Embedding, Settings, train
from allocation.extras import require
from benchmarks.harness import Report
from benchmarks.recall_parts.kuairand import Case, Split, split

WITHHELD_ONE_IN = 5


def run(report: Report) -> None:
    data = split("judge")
    corpus, popularity = data.corpus(), data.popularity()
    report.add("hit rate at 10, popularity", popularity)
    report.add("hit rate at 10, plain gensim by cosine", data.hit_rate(plain_gensim(data)))
    for name, method in METHODS.items():
        rate = data.hit_rate(next_clicks(train(corpus, Settings(method=name))))
        report.add(f"hit rate at 10, {method.label}", rate)
        if name == Settings().method:
            report.add(f"{method.label} over popularity", rate / popularity, "×", at_least=2)
    withheld(report, data, corpus)
    report.note(f"Hit rates are over {len(data.cases):,} users' next long views.")


def next_clicks(embedding: Embedding) -> Callable[[Case], list[str]]:
    def recommend(case: Case) -> list[str]:
        query = embedding.query(case.history)
        return [] if query is None else embedding.recommend(query, 10, case.history)[0]

    return recommend


def plain_gensim(data: Split) -> Callable[[Case], list[str]]:
    """As its tutorial would: skip-gram at the defaults, and what is most like the last five."""
    gensim = require("gensim.models", "This benchmark")
    vectors = gensim.Word2Vec(data.sequences, sg=1, workers=1).wv

    def recommend(case: Case) -> list[str]:
        known = [key for key in case.history if key in vectors][-5:]
        found = vectors.most_similar(known, topn=10 + len(case.history)) if known else []
        return [key for key, _ in found]

    return recommend


def withheld(report: Report, data: Split, corpus: Corpus) -> None:
    """Ranks the withheld videos by their likeness to the history of each user who watched one."""
    items = [item for item in data.items if int(item.key) % WITHHELD_ONE_IN == 0]
    places = {item.key: place for place, item in enumerate(items)}
    rest = corpus.keep(~np.array([key in places for key in corpus.keys])[corpus.clicks])
    cases = [case for case in data.cases if case.target in places]
    targets = [places[case.target] for case in cases]
    histories = [[key for key in case.history if key not in places] for case in cases]

    def hit_rate(embedding: Embedding, vectors: np.ndarray) -> float:
        """Ties count by their chance, so vectors of zeros score as guessing does."""
        scores = (
            np.array([embedding.vectors_of(keys).sum(axis=0) for keys in histories]) @ vectors.T
        )
        own = scores[np.arange(len(cases)), targets][:, None]
        room = 10 - (scores > own).sum(axis=1)
        return float(np.clip(room / (scores == own).sum(axis=1), 0, 1).mean())

    plain = train(rest, Settings(method="deepwalk"))
    linked = train(rest, Settings(method="deepwalk", attribute_edges=1))
    eges = train(rest, Settings(method="eges"))
    rates = {
        "DeepWalk (no vectors, so a guess)": hit_rate(plain, plain.vectors_of([*places])),
        "DeepWalk with shared-attribute edges": hit_rate(linked, linked.vectors_of([*places])),
        "DeepWalk, placed among like items": hit_rate(plain, plain.embed(items)),
        "EGES": hit_rate(eges, eges.vectors_of([*places])),
    }
    for name, rate in rates.items():
        report.add(f"withheld videos, {name}", rate)
    ours = rates.pop("EGES")
    report.add(
        "withheld videos, EGES over the best DeepWalk", ours / max(rates.values()), "×", at_least=1
    )
    report.note(f"{len(items):,} videos were withheld, and {len(cases):,} users watched one next.")
