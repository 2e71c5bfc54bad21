"""The share of week one that a bandit gives the better arm, when arms differ in their delays.

python -m benchmarks.delays

Policies get their feedback as `experiments.learning` gives it: a sticky one is fitted afresh from
the sums by slice and epoch, and a per-request one is updated with each change.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from allocation import Feedback, make_policy
from benchmarks.harness import Report

MINUTE, HOUR, DAY = 60, 3600, 86_400
START = 1_800_000_000 // DAY * DAY
SEED, RUNS = 2027, 12
# As in `experiments.learning.publishing`.
MIN_MOVE = 0.02
QUICK, SLOW = 12 * MINUTE, 6 * HOUR
CONTEXTS = [{"device": "phone"}, {"device": "desktop"}]


@dataclass(frozen=True)
class World:
    """The last arm is the best. Spread delays are exponential; late rewards miss the window."""

    delays: tuple = (QUICK, SLOW)
    rates: tuple = (0.05, 0.06)
    spread: bool = False
    # What a conversion is worth: 1, -1 for a cost, or "revenue" for a log-normal amount.
    worth: float | str = 1.0
    users_a_day: int = 5000
    seconds: int = 7 * DAY
    step: int = HOUR
    window: int = DAY
    policy: dict = field(default_factory=lambda: {"name": "thompson"})
    sticky: bool = True
    context: bool = False


class Sticky:
    """Weights stand still within an epoch, and the sums are kept by epoch and slice."""

    def __init__(self, world, blank):
        self.world, self.blank, self.policy = world, blank, blank()
        self.slice = min(HOUR, max(world.window // 10, 1))
        self.weights, self.epochs = self.policy.probabilities(), [START]

    def chances(self, context):
        return np.tile(self.weights, (len(context), 1))

    def learn(self, users, fresh, rewarded, now):
        at, arm, _, reward, due = users
        epochs, arms = np.array(self.epochs), len(self.weights)
        at = np.maximum(at // self.slice * self.slice, epochs[epochs.searchsorted(at, "right") - 1])
        cells, cell = np.unique((at * arms + arm).astype(np.int64), return_inverse=True)
        reward = reward * (due <= now)
        sums = [np.bincount(cell, values) for values in (None, reward, reward**2)]
        earlier, self.policy = self.policy, self.blank()
        self.policy.follow(earlier)
        self.policy.update(Feedback(cells % arms, *sums, cells // arms), now, self.world.window)
        if np.abs((weights := self.policy.probabilities()) - self.weights).max() >= MIN_MOVE:
            self.weights = weights
            self.epochs.append(now)


class PerRequest:
    def __init__(self, world, blank):
        self.world, self.policy = world, blank()

    def chances(self, context):
        return self.policy.probabilities(CONTEXTS)[context]

    def learn(self, users, fresh, rewarded, now):
        changed = fresh | rewarded
        at, arm, context, reward, _ = users[:, changed]
        reward = reward * rewarded[changed]
        contexts = [CONTEXTS[int(one)] for one in context] if self.world.context else None
        rows = Feedback(arm.astype(int), fresh[changed], reward, reward**2, at, None, contexts)
        self.policy.update(rows, now, self.world.window)


def share_of_best(world, rng):
    """Play one run, and return the share of its users who got the best arm."""
    keys = [str(arm) for arm in range(len(world.rates))]
    mode = Sticky if world.sticky else PerRequest
    bandit = mode(world, lambda: make_policy(arms=keys, **world.policy))
    # A column for each user: time, arm, context, reward, and when the reward arrives.
    users = np.empty((5, 0))
    for now in range(START + world.step, START + world.seconds + 1, world.step):
        count = rng.poisson(world.users_a_day * world.step / DAY)
        at, context = now - world.step * rng.random(count), rng.integers(2, size=count)
        arm = (bandit.chances(context).cumsum(axis=1)[:, :-1] < rng.random((count, 1))).sum(axis=1)
        delay = np.take(world.delays, arm) * (rng.exponential(size=count) if world.spread else 1)
        worth = rng.lognormal(3.5, 0.6, count) if world.worth == "revenue" else world.worth
        # Rates are those within the window, whatever the delay.
        chance = np.take(world.rates, arm)
        if world.spread:
            chance = chance / -np.expm1(-world.window / np.take(world.delays, arm))
        converts = (rng.random(count) < chance) & (delay < world.window)
        users = np.hstack([users, [at, arm, context, converts * worth, at + delay]])
        fresh = np.arange(users.shape[1]) >= users.shape[1] - count
        rewarded = (users[3] != 0) & (users[4] <= now) & (fresh | (users[4] > now - world.step))
        bandit.learn(users, fresh, rewarded, now)
    return float(np.mean(users[1] == len(keys) - 1))


def _per_request(name="thompson", **settings):
    return World(sticky=False, policy={"name": name, **settings})


# The name, the world, and the least share asked for, as a part of that with equal delays.
CASES = [
    ("thompson, sticky", World(), 0.9),
    ("thompson, sticky, spread-out delays", World(spread=True), 0.9),
    ("thompson", _per_request(), 0.9),
    ("thompson, revenue", replace(_per_request(), worth="revenue"), None),
    ("thompson, a half-life of a day", _per_request(half_life_seconds=DAY), None),
    ("thompson, a window of two days", _per_request(window_seconds=2 * DAY), None),
    ("auto", _per_request("auto"), None),
    ("epsilon_greedy", _per_request("epsilon_greedy"), None),
    # With hourly updates, UCB's arms would hardly ever run side by side.
    ("ucb", replace(_per_request("ucb"), step=20 * MINUTE), None),
    ("linucb", replace(_per_request("linucb"), context=True), None),
]


def delays(report, rng):
    seeds = rng.integers(2**32, size=RUNS)
    for name, world, least in CASES:
        means = []
        for label, pair in (("equal delays", (QUICK, QUICK)), ("better arm slow", (QUICK, SLOW))):
            played = replace(world, delays=pair)
            shares = [100 * share_of_best(played, np.random.default_rng(seed)) for seed in seeds]
            means.append(np.mean(shares))
            error = np.std(shares, ddof=1) / RUNS**0.5
            report.add(f"{name}: {label} (standard error {error:.1f})", means[-1], "% of week one")
        if least:
            report.add(f"{name}: slow over equal", means[1] / means[0], "×", at_least=least)


def main():
    report = Report("Delays")
    delays(report, np.random.default_rng(SEED))
    report.finish()


if __name__ == "__main__":
    main()
