"""Simulated visitors whose tastes are known, for the rankers' tests and benchmark."""

import numpy as np
from scipy.special import expit

from allocation import Arm, Feedback, Visit, make_policy
from allocation.ranking.examples import Shown


class Funnel:
    """Items and audiences have hidden traits, which bear on both clicking and buying."""

    def __init__(self, seed, items=300, audiences=20, traits=3):
        self.rng = rng = np.random.default_rng(seed)
        item, audience = rng.normal(size=(items, traits)), rng.normal(size=(audiences, traits))

        def effect():
            """A different use of the same traits: the items' own pull, and their fit."""
            pull, fit = rng.normal(size=(2, traits))
            fits = audience * fit / np.linalg.norm(fit) @ item.T
            return 0.7 * item @ pull / np.linalg.norm(pull) + 0.7 * fits

        self.ctr, self.cvr = expit(-2.2 + effect()), expit(-2.5 + effect())
        self.keys = [f"item-{number}" for number in range(items)]
        self.contexts = [{"audience": f"audience-{number}"} for number in range(audiences)]

    def log(self, size):
        """Single impressions at random, with a conversion as the reward."""
        who, item = (self.rng.integers(count, size=size) for count in self.ctr.shape)
        click = self.rng.random(size) < self.ctr[who, item]
        bought = click & (self.rng.random(size) < self.cvr[who, item])
        return [
            Shown([self.keys[i]], [float(b)], self.contexts[w], [float(c)])
            for w, i, c, b in zip(who, item, click, bought, strict=True)
        ]


class Feed:
    """Readers who differ in how much they click, and look less at each lower slot."""

    SLOTS, CANDIDATES, FEATURES = 10, 30, 6
    LOOKS = 1 / np.log2(np.arange(SLOTS) + 2)

    def __init__(self, seed, items=500):
        self.rng = rng = np.random.default_rng(seed)
        features, taste = rng.normal(size=(items, self.FEATURES)), rng.normal(size=self.FEATURES)
        self.quality = features @ taste / np.linalg.norm(taste)
        self.appeal = {f"item-{i}": float(p) for i, p in enumerate(expit(self.quality - 2.5))}
        self.keys = list(self.appeal)
        self.arms = [
            Arm(key, features={f"f{column}": float(value) for column, value in enumerate(row)})
            for key, row in zip(self.keys, features, strict=True)
        ]

    def candidates(self):
        return self.rng.choice(len(self.keys), self.CANDIDATES, replace=False)

    def ranked(self, candidates, noise):
        """A ranker that sees each item's quality through so much noise."""
        seen = self.quality[candidates] + noise * self.rng.normal(size=len(candidates))
        return [self.keys[item] for item in candidates[np.argsort(-seen)]]

    def chances(self, keys):
        return self.LOOKS[: len(keys)] * [self.appeal[key] for key in keys[: self.SLOTS]]

    def clicks(self, keys, keenness=1.0):
        chances = keenness * self.chances(keys)
        return (self.rng.random(len(chances)) < chances) * 1.0

    def duel(self, policy, requests, noise=3.0):
        """Offer a noisy order. Returns the clicks to expect of each slate, and of that order."""
        expected = np.zeros((requests, 2))
        for request in range(requests):
            offered = self.ranked(self.candidates(), noise)
            slate = policy.slate(self.SLOTS, offered)
            keys = [choice.arm for choice in slate.choices]
            clicks = self.clicks(keys)
            policy.update(Feedback(keys, 1, clicks, clicks, contexts=[slate.context] * len(keys)))
            expected[request] = self.chances(keys).sum(), self.chances(offered).sum()
        return expected

    def readers(self, count, noises, seed=0):
        """Per reader: slots, clicks under each ranker alone, and each one's clicks when mixed."""
        mixer = make_policy("interleave", self.keys, seed, baseline="0", variant="1")
        rows = np.zeros((count, 5))
        for row in rows:
            keenness = self.rng.gamma(2, 0.5)
            for _ in range(self.rng.geometric(0.5)):
                candidates = self.candidates()
                lists = {str(n): self.ranked(candidates, noise) for n, noise in enumerate(noises)}
                row[:3] += self.SLOTS, *(self.clicks(one, keenness).sum() for one in lists.values())
                slate = mixer.slate(self.SLOTS, lists["0"], visit=Visit(lists=lists))
                clicks = self.clicks([choice.arm for choice in slate.choices], keenness)
                for source, click in zip(slate.sources, clicks, strict=True):
                    if source is not None:
                        row[3 + int(source)] += click
        return rows


def pairs_of(mixed):
    """From each reader's two credits, the arguments of `Pairs`."""
    gaps = mixed[:, 1] - mixed[:, 0]
    return len(mixed), *mixed.sum(axis=0), gaps @ gaps, np.count_nonzero(gaps)
