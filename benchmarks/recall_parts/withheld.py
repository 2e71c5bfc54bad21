"""A fifth of KuaiRand's videos are withheld from training, and then ranked by their likeness to
the history of each user who went on to watch one. The figures are hit rates at 10."""

import numpy as np

from allocation.embeddings import Embedding, Settings, train
from benchmarks.harness import Report
from benchmarks.recall_parts.kuairand import split

WITHHELD_ONE_IN = 5


def run(report: Report) -> None:
    data = split("judge")
    corpus = data.corpus()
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
    # The third is no part of DeepWalk: it is the side information that `embed` adds to any method.
    *deepwalk, placed, ours = rates.values()
    report.add("withheld videos, EGES over DeepWalk", ours / max(deepwalk), "×", at_least=1)
    report.add("withheld videos, EGES over placing among like items", ours / placed, "×")
    report.note(f"{len(items):,} videos were withheld, and {len(cases):,} users watched one next.")
