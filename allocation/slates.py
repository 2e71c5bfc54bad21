"""Fills slots in order, without replacement, from explicit weights."""

from collections import Counter
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np

from allocation.arms import Pool
from allocation.rules import Ranker, Rule, proportional
from allocation.similarity import Likeness
from allocation.types import Choice, Floats, Ints, Mask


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


class Rules(NamedTuple):
    """`explore` is the share of a slot that is spread evenly; `explore_slots` count from 0."""

    choice: Rule
    explore: float
    explore_slots: frozenset[int] = frozenset()
    new_share: float = 0.0
    max_per_category: int | None = None
    mmr: float = 0.0


class Dealer:
    """One decision in progress. `free` marks the candidates that may still be shown."""

    def __init__(
        self, pool: Pool, free: Mask, rules: Rules, shortlist: Callable[[Mask], Shortlist]
    ) -> None:
        self.pool = pool
        self.free = free
        self.rules = rules
        self.left = int(np.count_nonzero(free))
        self.taken: list[int] = []
        self._shortlist = shortlist
        self._listed: Shortlist | None = None
        self._ranker: Ranker | None = None
        self._places: Ints
        self._free_listed: Floats
        self._step = 0
        self._per_category: Counter[str] | None = Counter() if rules.max_per_category else None

    def first_slot(self) -> Floats:
        """Every candidate's probability of coming first."""
        probabilities = np.zeros(len(self.free))
        if (pin := self._next_pin()) is not None:
            probabilities[pin] = 1.0
        elif self.left:
            explore = 1.0 if 0 in self.rules.explore_slots else self.rules.explore
            probabilities[self.free] = explore / self.left
            if explore < 1:
                weights = self._weights(1)
                probabilities[self._places] += (1 - explore) * weights / weights.sum()
        return probabilities

    def deal(self, count: int, random: Random) -> list[Choice]:
        keys, rules, pins = self.pool.keys, self.rules, self.pool.pins
        choices: list[Choice] = []
        for slot in range(count):
            if not self.left:
                break
            place = self._next_pin() if pins else None
            if place is not None:
                probability = 1.0
            elif rules.explore == 1 or slot in rules.explore_slots:
                place, probability = self._any_free(random), 1 / self.left
                self._ranker = None
            else:
                place, probability = self._draw(count - slot, random)
            choices.append(Choice(keys[place], probability))
            self.taken.append(place)
            self.free[place] = False
            self.left -= 1
            if self._per_category is not None:
                self._cap_categories(place, self._per_category)
        return choices

    def _draw(self, slots: int, random: Random) -> tuple[int, float]:
        explore, weights = self.rules.explore, self._weights(slots)
        cumulative = np.add.accumulate(weights)
        total = cumulative.item(-1)
        if random.random() >= explore:
            local = cumulative.searchsorted((1 - random.random()) * total)
            place = self._places.item(local)
        else:
            place = self._any_free(random)
            local = self._places.searchsorted(place)
            if local == len(weights) or self._places[local] != place:
                return place, explore / self.left
        self._free_listed[local] = 0.0
        return place, min(explore / self.left + (1 - explore) * weights.item(local) / total, 1.0)

    def _weights(self, slots: int) -> Floats:
        if self._ranker is None or self.rules.mmr or self._step == len(self._places):
            listed = self._remaining()
            self._places, self._step = listed.places, 0
            self._free_listed = np.ones(len(listed.places))
            slots = 1 if self.rules.mmr else min(slots, len(listed.places))
            self._ranker = _with_budget(listed, self.rules, slots)
        self._step += 1
        return self._ranker(self._step - 1, self._free_listed)

    def _remaining(self) -> Shortlist:
        listed = self._listed
        keep = None if listed is None else self.free[listed.places]
        if listed is None or keep is None or not keep.any():
            listed = self._listed = self._shortlist(self.free)
            keep = None
            if self.rules.mmr:
                self._likeness = Likeness([self.pool.arm(p) for p in listed.places.tolist()])
                self._likest, self._compared = np.zeros(len(listed.places)), 0
        if self.rules.mmr and self.taken:
            listed = listed._replace(score=self._diversified(listed.score))
        return listed if keep is None else listed.only(keep)

    def _diversified(self, score: Floats) -> Floats:
        """Maximal marginal relevance, with the scores' range counting as 1."""
        for place in self.taken[self._compared :]:
            self._likest = np.maximum(self._likest, self._likeness.to(self.pool.arm(place)))
        self._compared, mmr = len(self.taken), min(self.rules.mmr, 0.999)
        if self.rules.choice is proportional:
            return score * (1 - mmr * self._likest)
        diversified: Floats = score - mmr / (1 - mmr) * (np.ptp(score) or 1.0) * self._likest
        return diversified

    def _next_pin(self) -> int | None:
        return next((place for place in self.pool.pins if self.free[place]), None)

    def _any_free(self, random: Random) -> int:
        if 4 * self.left < len(self.free):
            return int(np.flatnonzero(self.free)[random.randrange(self.left)])
        while not self.free[place := random.randrange(len(self.free))]:
            pass
        return place

    def _cap_categories(self, place: int, counts: Counter[str]) -> None:
        for category in set(self.pool.arm(place).categories):
            counts[category] += 1
            if counts[category] == self.rules.max_per_category:
                self.free[self.pool.members[category]] = False
                self.left = int(np.count_nonzero(self.free))
                self._ranker = None


def _with_budget(listed: Shortlist, rules: Rules, slots: int) -> Ranker:
    """New arms compete among themselves for their share, and the others for the rest."""
    if listed.new is None or listed.new.all() or not listed.new.any():
        return _by_category(listed, rules.choice, slots)
    groups = [np.flatnonzero(listed.new), np.flatnonzero(~listed.new)]
    shares = np.array([rules.new_share, 1 - rules.new_share])
    return _in_groups(
        groups,
        lambda has_free: np.where(has_free, shares + 1e-200, 0.0),
        lambda group, left: _by_category(listed.only(group), rules.choice, left),
        slots,
    )


def _by_category(listed: Shortlist, rule: Rule, slots: int) -> Ranker:
    if listed.category is None or listed.category_scores is None:
        return rule(listed.score, listed.spread, slots)
    categories = np.unique(listed.category)
    score, spread = (values[categories] for values in listed.category_scores)

    def shares(has_free: Mask) -> Floats:
        weights = np.zeros(len(categories))
        weights[has_free] = rule(score[has_free], spread[has_free], 1)(0, np.ones(has_free.sum()))
        return weights

    return _in_groups(
        [np.flatnonzero(listed.category == category) for category in categories],
        shares,
        lambda group, left: rule(listed.score[group], listed.spread[group], left),
        slots,
    )


def _in_groups(
    groups: list[Ints],
    shares_of: Callable[[Mask], Floats],
    ranker_of: Callable[[Ints, int], Ranker],
    slots: int,
) -> Ranker:
    """Share a slot between groups, then inside each. Only a group that lost an arm is redone."""
    rankers = [ranker_of(group, min(slots, len(group))) for group in groups]
    size = sum(map(len, groups))
    group_of = np.empty(size, np.int64)
    for number, group in enumerate(groups):
        group_of[group] = number
    sizes = np.bincount(group_of)
    inside, counted = np.zeros(size), np.full(len(groups), -1.0)
    shares = shares_of(sizes > 0)

    def ranker(slot: int, free: Floats) -> Floats:
        left = np.bincount(group_of, free)
        for number in (left != counted).nonzero()[0].tolist():
            group = groups[number]
            if left[number]:
                weights = rankers[number](int(sizes[number] - left[number]), free[group])
                inside[group] = weights / weights.sum()
            else:
                inside[group] = 0.0
                shares[:] = shares_of(left > 0)
        counted[:] = left
        return inside * shares[group_of]

    return ranker
