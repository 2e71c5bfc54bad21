"""Hit rate at 10 for each embedding on KuaiRand."""

from collections.abc import Callable

from allocation.embeddings import METHODS, Embedding, Settings, train
from allocation.extras import require
from benchmarks.harness import Report
from benchmarks.recall_parts.kuairand import Case, Split, split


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
