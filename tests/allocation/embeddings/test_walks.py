import numpy as np
import pytest
from scipy import sparse

from allocation.embeddings import Corpus, Item
from allocation.embeddings.graph import attribute_graph, click_graph
from allocation.embeddings.tokens import SideInformation
from allocation.embeddings.walks import random_walks

WEIGHTS = np.array(
    [[0, 3, 1, 0, 0], [3, 0, 2, 5, 1], [1, 2, 0, 0, 0], [0, 5, 0, 0, 4], [0, 1, 0, 4, 0]], float
)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (0.1, 0.5), (100, 100)])
@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS * (1 - np.eye(5, k=-1))], ids=["both", "one"])
def test_steps_follow_the_formula(weights, p, q):
    starts = np.repeat(np.arange(5), 40_000)
    walks = random_walks(sparse.csr_array(weights), starts, 3, np.random.default_rng(0), p, q)
    for last, here in zip(*weights.nonzero(), strict=True):
        odds = weights[here] * np.where(weights[last] > 0, 1, 1 / q)
        odds[last] = weights[here, last] / p
        steps = walks[(walks[:, 0] == last) & (walks[:, 1] == here), 2]
        assert len(steps) / 40_000 == pytest.approx(
            weights[last, here] / weights[last].sum(), abs=0.015
        )
        shares = np.bincount(steps, minlength=5) / len(steps)
        assert shares == pytest.approx(odds / odds.sum(), abs=2.5 / len(steps) ** 0.5)


def test_a_walk_stops_at_a_dead_end():
    graph = sparse.csr_array(np.array([[0, 1.0], [0, 0]]))
    assert random_walks(graph, [0], 4, np.random.default_rng(0)).tolist() == [[0, 1, -1, -1]]


def test_edges_count_successive_clicks_of_one_unit():
    corpus = Corpus.build([["a", "b", "b", "a"], [], ["c"], ["b", "c"]])
    assert click_graph(corpus).toarray().tolist() == [[0, 2, 0], [2, 0, 1], [0, 1, 0]]


def test_attribute_edges_link_only_items_that_share_something():
    items = [Item(str(n), tags=[str(n % 3)]) for n in range(300)] + [Item("bare")]
    graph = attribute_graph(SideInformation.learn(items), np.random.default_rng(0))
    first, second = graph.nonzero()
    assert (first % 3 == second % 3).all()
    assert set(first) == set(range(300))
    assert graph.sum() / 300 == pytest.approx(1, abs=0.05)
