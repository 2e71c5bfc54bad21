"""MABWiser and Vowpal Wabbit at their defaults, run in an environment of their own.

Takes the path of a pickled list of jobs, and prints a JSON list with a figure for each.
"""

import json
import pickle
import random
import sys
from pathlib import Path

import bandit_games as games
import numpy as np
import vowpalwabbit
from mabwiser.mab import MAB, LearningPolicy


class Mabwiser:
    def __init__(self, policy, arms, seed):
        self.arms, self.rng = arms, np.random.default_rng(seed)
        self.bandit, self.fitted = MAB(list(range(arms)), policy, seed=seed), False

    def choose(self, contexts):
        count = contexts if isinstance(contexts, int) else len(contexts)
        if not self.fitted:
            return self.rng.integers(self.arms, size=count)
        return self.bandit.predict(np.zeros((count, 1)) if count is contexts else contexts)

    def learn(self, arms, rewards, contexts):
        self.bandit.partial_fit(arms, rewards, contexts)
        self.fitted = True


class SquareCb:
    """It needs the action-dependent form. Crossing with the arm gives each its own weights."""

    def __init__(self, arms, seed):
        self.model = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q sa", quiet=True)
        self.actions = [f"|a arm{arm}" for arm in range(arms)]
        self.rng = np.random.default_rng(seed)

    def choose(self, contexts):
        self.lines = [[f"shared |s {as_text(row)}", *self.actions] for row in contexts]
        self.weights = np.array([self.model.predict(lines) for lines in self.lines])
        return games.draw(self.weights, self.rng)

    def learn(self, arms, rewards, contexts):
        for lines, weights, arm, reward in zip(
            self.lines, self.weights, arms, rewards, strict=True
        ):
            lines[1 + arm] = f"0:{-reward}:{weights[arm]} {lines[1 + arm]}"
            self.model.learn(lines)


def as_text(row):
    return " ".join(f"f{column}:{value:.4g}" for column, value in enumerate(row.tolist()) if value)


def thompson(rates, visitors, seed):
    player = Mabwiser(LearningPolicy.ThompsonSampling(), len(rates), seed)
    return games.clicks_lost(player, rates, visitors, seed)


def linucb(x, labels, clicks, seed):
    player = Mabwiser(LearningPolicy.LinUCB(), labels.max() + 1, seed)
    return games.wrong_share(player, np.column_stack([x, np.ones(len(x))]), labels, clicks, seed)


def squarecb(x, labels, clicks, seed):
    return games.wrong_share(SquareCb(labels.max() + 1, seed), x, labels, clicks, seed)


def vw_speed(arms):
    """Its quickest form, with one model per arm."""
    model, choices = vowpalwabbit.Workspace(f"--cb_explore {arms}", quiet=True), range(arms)

    def play(texts, rewards):
        for text, reward in zip(texts, rewards, strict=True):
            weights = model.predict(f"| {text}")
            (arm,) = random.choices(choices, weights)
            model.learn(f"{arm + 1}:{-reward[arm]}:{weights[arm]} | {text}")

    return games.microseconds_per_round(play, as_text, arms)


if __name__ == "__main__":
    players = {job.__name__: job for job in (thompson, linucb, squarecb, vw_speed)}
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    print(json.dumps([players[name](*arguments) for name, *arguments in jobs]))
