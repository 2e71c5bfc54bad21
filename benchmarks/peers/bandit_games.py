"""The games of the regret benchmark. Ours and the peers play through these same loops.

A player has `choose(contexts) -> arms` and `learn(arms, rewards, contexts)`. Only NumPy is needed.
"""

import time

import numpy as np

HEADLINE_BATCH = 100
REPLAY_BATCH = SPEED_BATCH = 100
CLEAN_ROUNDS, CLEAN_BATCH = 8_000, 10
CLICK_ROUNDS, CLICK_BATCH, CLICK_RATES = 40_000, 100, (0.01, 0.04)


def clicks_lost(player, rates, visitors, seed):
    """The clicks expected from always showing the best arm, less those from the arms shown.

    Each arm's nth impression has the same outcome for every player, which steadies ratios.
    """
    arms = len(rates)
    clicked = np.random.default_rng(seed).random((arms, visitors)) < rates[:, None]
    shown = np.zeros(arms, int)
    for _ in range(visitors // HEADLINE_BATCH):
        counts = np.bincount(player.choose(HEADLINE_BATCH), minlength=arms)
        rewards = [clicked[arm, shown[arm] : shown[arm] + counts[arm]] for arm in range(arms)]
        player.learn(np.repeat(np.arange(arms), counts), np.concatenate(rewards) * 1.0, None)
        shown += counts
    return float((rates.max() - rates) @ shown)


def wrong_share(player, x, labels, clicks, seed):
    """Regret per round, in units of the gap between the right arm's reward and a wrong one's."""
    rng = np.random.default_rng(seed)
    rounds, batch = (CLICK_ROUNDS, CLICK_BATCH) if clicks else (CLEAN_ROUNDS, CLEAN_BATCH)
    rates = np.array(CLICK_RATES if clicks else (0.0, 1.0))
    order, luck = np.resize(rng.permutation(len(x)), rounds), rng.random(rounds)
    wrong = 0
    for start in range(0, rounds, batch):
        rows = order[start : start + batch]
        arms = np.asarray(player.choose(x[rows]))
        right = arms == labels[rows]
        player.learn(arms, (luck[start : start + batch] < rates[right * 1]) * 1.0, x[rows])
        wrong += int((~right).sum())
    return wrong / rounds


def microseconds_per_round(play, prepare, arms, rounds=20_000):
    """`play(contexts, rewards)` plays a batch of rounds. Contexts are prepared off the clock."""
    rng = np.random.default_rng(11)
    x = rng.normal(size=(rounds, 32))
    rates = 0.3 + x @ rng.normal(scale=0.03, size=(32, arms))
    rewards = ((rng.random((rounds, 1)) < rates) * 1.0).tolist()
    contexts = [prepare(row) for row in x]
    start = time.process_time()
    for first in range(0, rounds, SPEED_BATCH):
        play(contexts[first : first + SPEED_BATCH], rewards[first : first + SPEED_BATCH])
    return (time.process_time() - start) / rounds * 1e6


def draw(weights, rng):
    """One column for each row of probabilities."""
    cumulative = np.cumsum(weights, axis=1)
    return (cumulative < rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(axis=1)


def uniform_log(arms, events, features=10):
    """Contexts, evenly random arms, and clicks at about 5% that depend on both."""
    rng = np.random.default_rng(12)
    x, shown = rng.normal(size=(events, features)), rng.integers(arms, size=events)
    taste = np.einsum("ij,ij->i", x, rng.normal(scale=0.1, size=(arms, features))[shown])
    return x, shown, (rng.random(events) < 0.05 * np.exp(taste)) * 1
