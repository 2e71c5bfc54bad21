"""The item graph, weighted by how often two items were clicked one after the other."""

import numpy as np
from scipy import sparse

from allocation.embeddings.corpus import Corpus
from allocation.embeddings.tokens import SideInformation

PARTNERS = 4


def click_graph(corpus: Corpus) -> sparse.csr_array:
    """Links items clicked in succession, both ways, so that no walk meets a dead end."""
    moves = corpus.moves()
    before, after = corpus.clicks[moves], corpus.clicks[moves + 1]
    return _edges(before, after, np.ones(len(moves)), len(corpus.items))


def attribute_graph(side: SideInformation, rng: np.random.Generator) -> sparse.csr_array:
    """Links items that share a token, rare tokens more strongly. An item's links weigh about 1.

    All pairs would be quadratic in a category's size, so each item gets a few partners by chance.
    """
    size = side.matrix.shape[0]
    items, tokens = side.matrix.nonzero()
    weights = side.rarity()[tokens] ** 2
    weights /= np.bincount(items, weights)[items] * 2 * PARTNERS
    graph = sparse.csr_array((size, size))
    for _ in range(PARTNERS):
        order = np.argsort(tokens + rng.random(len(tokens)))
        alike = tokens[order[:-1]] == tokens[order[1:]]
        first, second = order[:-1][alike], order[1:][alike]
        graph = graph + _edges(items[first], items[second], weights[first], size)
    return graph


def _edges(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, size: int
) -> sparse.csr_array:
    one_way = sparse.csr_array((weights, (first, second)), shape=(size, size))
    return sparse.csr_array(one_way + one_way.T)
