"""Replay by the peers' own tools, on the log that `bandit_games.uniform_log` makes.

Takes the path of a pickled list of jobs, and prints a JSON list of events a second.
"""

import json
import logging
import pickle
import sys
import time
from pathlib import Path

import bandit_games as games
import numpy as np


def river(policy, arms, events):
    from river import bandit, proba

    x, shown, clicks = games.uniform_log(arms, events)
    names = list(range(arms))
    if policy == "thompson":
        player, contexts = bandit.ThompsonSampling(reward_obj=proba.Beta()), [None] * events
    else:
        player, contexts = bandit.LinUCBDisjoint(), [dict(enumerate(row)) for row in x.tolist()]
    history = list(zip([names] * events, contexts, shown.tolist(), clicks.tolist(), strict=True))
    return lambda: bandit.evaluate_offline(player, history)


def mabwiser(policy, arms, events):
    from mabwiser.mab import MAB, LearningPolicy
    from mabwiser.simulator import Simulator

    logging.disable()
    x, shown, clicks = games.uniform_log(arms, events)
    rule = LearningPolicy.ThompsonSampling() if policy == "thompson" else LearningPolicy.LinUCB()
    return Simulator(
        [(policy, MAB(list(range(arms)), rule))],
        shown,
        clicks,
        None if policy == "thompson" else x,
        test_size=0.99,
        is_ordered=True,
        batch_size=games.REPLAY_BATCH * arms,
        is_quick=True,
    ).run


def obp(policy, arms, events):
    """A bare rejection-sampling loop around its policies."""
    from obp.policy import BernoulliTS, LinUCB

    x, shown, clicks = games.uniform_log(arms, events)
    options = {"n_actions": arms, "batch_size": games.REPLAY_BATCH}
    player = BernoulliTS(**options) if policy == "thompson" else LinUCB(dim=x.shape[1], **options)

    def run():
        for row, arm, click in zip(x[:, None], shown, clicks, strict=True):
            context = {} if policy == "thompson" else {"context": row}
            if np.ravel(player.select_action(**context))[0] == arm:
                player.update_params(action=arm, reward=click, **context)

    return run


def per_second(peer, policy, arms, events):
    run = {tool.__name__: tool for tool in (river, mabwiser, obp)}[peer](policy, arms, events)
    start = time.process_time()
    run()
    return events / (time.process_time() - start)


if __name__ == "__main__":
    print(json.dumps([per_second(*job) for job in pickle.loads(Path(sys.argv[1]).read_bytes())]))
