"""Draws from a shortlist without replacement, knowing the chance of every draw."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from random import Random
from typing import NamedTuple, Protocol

import numpy as np

from allocation.base.types import Floats, Ints, Mask
from allocation.selection.rules import Rule, highest


class Shortlist(NamedTuple):
    """The candidates that a policy weighs, by their rising places in the pool.

    The exploration floor also reaches the rest. `new` marks arms on their exploration budget;
    `category` numbers rows of `category_scores`, the scores and spreads of whole categories.
    """

    places: Ints
    score: Floats
    spread: Floats
    new: Mask | None = None
    category: Ints | None = None
    category_scores: tuple[Floats, Floats] | None = None

    def only(self, keep: Mask | Ints) -> "Shortlist":
        return Shortlist(
            self.places[keep],
            self.score[keep],
            self.spread[keep],
            None if self.new is None else self.new[keep],
            None if self.category is None else self.category[keep],
            self.category_scores,
        )


class Deck(Protocol):
    """Cards are numbered as in the shortlist."""

    def chances(self) -> Floats:
        """Each card's chance of being drawn first."""

    def draw(self, random: Random) -> int: ...

    def take(self, card: int) -> float:
        """Remove a card, however it was picked, and return the chance that `draw` gave it."""


def deck_of(listed: Shortlist, rule: Rule, new_share: float, slots: int) -> Deck:
    """New arms compete among themselves for their share, and the others for the rest."""
    if listed.new is None or not 0 < np.count_nonzero(listed.new) < len(listed.new):
        return _by_category(listed, rule, slots)
    both = [1 - new_share, new_share]
    return _Grouped(
        listed.new.astype(np.int64),
        lambda present: both if all(present) else [float(has) for has in present],
        lambda cards: _by_category(listed.only(cards), rule, slots),
    )


def _by_category(listed: Shortlist, rule: Rule, slots: int) -> Deck:
    if listed.category is None or listed.category_scores is None:
        return _plain(listed.score, listed.spread, rule, slots)
    categories, group = np.unique(listed.category, return_inverse=True)
    score, spread = (values[categories] for values in listed.category_scores)

    def shares(present: list[bool]) -> list[float]:
        weights, left = np.zeros(len(categories)), np.array(present)
        weights[left] = _plain(score[left], spread[left], rule, 1).chances()
        return list(weights.tolist())

    return _Grouped(
        group, shares, lambda cards: _plain(listed.score[cards], listed.spread[cards], rule, slots)
    )


def _plain(score: Floats, spread: Floats, rule: Rule, slots: int) -> Deck:
    return _Sorted(score) if rule is highest else _Weighted(score, spread, rule, slots)


class _Weighted:
    def __init__(self, score: Floats, spread: Floats, rule: Rule, slots: int) -> None:
        self._ranker = rule(score, spread, min(slots, len(score)))
        self._free = np.ones(len(score))
        self._slot = 0
        self._cumulative: Floats | None = None

    def _weigh(self) -> Floats:
        if self._cumulative is None:
            self._weights = self._ranker(self._slot, self._free)
            self._cumulative = np.add.accumulate(self._weights)
        return self._cumulative

    def chances(self) -> Floats:
        total = self._weigh().item(-1)
        return self._weights / total

    def draw(self, random: Random) -> int:
        cumulative = self._weigh()
        return int(cumulative.searchsorted((1 - random.random()) * cumulative.item(-1)))

    def take(self, card: int) -> float:
        total = self._weigh().item(-1)
        chance = self._weights.item(card) / total
        self._free[card], self._slot, self._cumulative = 0.0, self._slot + 1, None
        return chance


class _Sorted:
    """The highest score, with ties shared evenly."""

    def __init__(self, score: Floats) -> None:
        depth = -score
        order = depth.argsort()
        self._cards: list[int] = order.tolist()
        self._depths: list[float] = depth[order].tolist()

    def chances(self) -> Floats:
        chances, ties = np.zeros(len(self._cards)), bisect_right(self._depths, self._depths[0])
        chances[self._cards[:ties]] = 1 / ties
        return chances

    def draw(self, random: Random) -> int:
        return self._cards[int(random.random() * bisect_right(self._depths, self._depths[0]))]

    def take(self, card: int) -> float:
        rank, ties = self._cards.index(card), bisect_right(self._depths, self._depths[0])
        del self._cards[rank], self._depths[rank]
        return 1 / ties if rank < ties else 0.0


class _Grouped:
    """Picks a group, then a card inside it. A group is weighed only once it is needed."""

    def __init__(
        self,
        group: Ints,
        shares_of: Callable[[list[bool]], list[float]],
        deck_for: Callable[[Ints], Deck],
    ) -> None:
        self._group, self._shares_of, self._deck_for = group, shares_of, deck_for
        self._left: list[int] = np.bincount(group).tolist()
        self._opened: dict[int, tuple[list[int], Deck]] = {}

    @cached_property
    def _shares(self) -> list[float]:
        return self._shares_of([left > 0 for left in self._left])

    def _open(self, number: int) -> tuple[list[int], Deck]:
        if number not in self._opened:
            cards = (self._group == number).nonzero()[0]
            self._opened[number] = cards.tolist(), self._deck_for(cards)
        return self._opened[number]

    def chances(self) -> Floats:
        chances = np.zeros(len(self._group))
        for number, share in enumerate(self._shares):
            cards, deck = self._open(number)
            chances[cards] = share * deck.chances()
        return chances

    def draw(self, random: Random) -> int:
        cumulative = list(accumulate(self._shares))
        cards, deck = self._open(bisect_right(cumulative, random.random() * cumulative[-1]))
        return cards[deck.draw(random)]

    def take(self, card: int) -> float:
        number = self._group.item(card)
        cards, deck = self._open(number)
        chance = self._shares[number] * deck.take(bisect_right(cards, card) - 1)
        self._left[number] -= 1
        if not self._left[number]:
            del self._shares
        return chance
