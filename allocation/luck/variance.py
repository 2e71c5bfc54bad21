"""The variance that learning adds to a bucket's mean, from replays of its policy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from allocation.base.types import Floats
from allocation.luck.rates import MetricTotals, RatePosterior
from allocation.luck.replay import replay, rule_of
from allocation.policies.registry import learns
from allocation.ranking.versions import MIN_ROWS

# Sets of true rates that are drawn, and replays on each.
WORLDS, REPLAYS = 10, 4
# With fewer arms a policy seldom settles on a poor one, and it takes more replays to see it.
MANY_ARMS = 32
# One estimate serves until the traffic has grown by this factor.
GROWTH = 1.5
# Of more arms, only those shown most are replayed.
MOST_ARMS = 500
# A contest with fewer events than this could learn nothing, and so would show no luck.
FEWEST_EVENTS = 30
# A bucket's choices share one model, and so some of their luck: n of them count as n to this power.
# Set by simulation. At 1, contextual and dueling policies had too many false verdicts.
INDEPENDENCE = 2 / 3
# A log that was loaded in one go is replayed as if it had come in this many batches.
FEWEST_BATCHES = 10
# The weight of a bucket's own squared distance from the replays. At a half, that distance alone
# never comes to more than 1.5 standard errors.
OWN_WEIGHT = 0.5


class Traffic(NamedTuple):
    """What one bucket served: its impressions of each arm, and the impressions between updates.

    With `one_contest`, every impression was one choice among all the arms, as in a sticky bucket.
    """

    shown: Floats
    batch: float
    one_contest: bool


class Milestone(NamedTuple):
    """How far a bucket has come, in steps so coarse that each needs only one estimate."""

    # The impressions to replay: the middle of the step.
    horizon: float
    # Rewards can arrive long after their impressions, so four times as many is a step too.
    rewarded: int

    @classmethod
    def of(cls, impressions: float, rewarded_units: int) -> "Milestone":
        step = math.floor(math.log(max(impressions, 1), GROWTH))
        return cls(round(GROWTH ** (step + 0.5), 3), (rewarded_units.bit_length() + 1) // 2)


def luck_of(
    spec: Mapping[str, Any],
    traffic: Traffic,
    reward: MetricTotals,
    metrics: Sequence[MetricTotals],
    *,
    horizon: float,
    lower_is_better: bool = False,
) -> list[float]:
    """For each metric, the variance of the bucket's expected mean over `horizon` impressions.

    The policy learns from `reward`. The same counts always give the same answer.
    """
    if not (reward.varies and traffic.shown.any()):
        return [0.0] * len(metrics)
    rng, posterior = np.random.default_rng(0), RatePosterior(reward)
    arms = np.argsort(-reward.shown, kind="stable")[:MOST_ARMS]
    arms = arms[reward.shown[arms] > 0]
    normal = rng.standard_normal((WORLDS, len(arms)))
    replays = REPLAYS * max(MANY_ARMS // len(arms), 1)
    worlds = posterior.draw(arms, normal).repeat(replays, axis=0)
    batch = min(traffic.batch if learns(spec) else MIN_ROWS, horizon / FEWEST_BATCHES)

    def play(contests: float) -> Floats:
        shares = replay(
            rule_of(spec),
            worlds,
            impressions=horizon / contests,
            batch=batch / contests,
            worth=-posterior.worth if lower_is_better else posterior.worth,
            rng=rng,
        )
        return shares.reshape(WORLDS, replays, -1)

    shares = play(1)
    contests = 1 if traffic.one_contest else _contests(traffic.shown, shares)
    contests = min(contests, int(horizon * posterior.rate / FEWEST_EVENTS) or 1)
    if contests > 1:
        shares = play(contests)

    def variance(metric: MetricTotals) -> float:
        own = RatePosterior(metric)
        # The same draws for every metric: an arm that is barely known is taken to be as good or as
        # bad on each, which is the cautious guess.
        rates = own.worth * own.draw(arms, normal)
        return _variance(shares, rates, traffic.shown[arms] if contests == 1 else None) / contests

    return [variance(metric) if metric.varies else 0.0 for metric in metrics]


def _contests(shown: Floats, shares: Floats) -> float:
    """How many independent choices the bucket is taken to make, each with a winner of its own.

    Slots, audiences and changing candidates all spread its traffic over more arms than nearly any
    replay of a single choice would.
    """
    concentration = float(shown @ shown / shown.sum() ** 2)
    choices = max(int(np.quantile((shares**2).sum(axis=2), 0.1) / concentration), 1)
    return float(choices**INDEPENDENCE)


def _variance(shares: Floats, rates: Floats, served: Floats | None) -> float:
    """The variance of the replays' means within a world."""
    means = np.einsum("wra,wa->wr", shares, rates)
    usual = means.mean(axis=1)
    variance = float(means.var(axis=1, ddof=1).mean())
    if served is None or not served.any():
        return variance
    # Bad luck is rare and large, so a variance understates it in the runs that have it. So the
    # bucket's own distance from the replays counts too, as far as replays were seen to differ.
    distance = float((rates @ served / served.sum() - usual).mean())
    reach = float(np.ptp(means, axis=1).max())
    return max(variance, OWN_WEIGHT * min(abs(distance), reach) ** 2)
