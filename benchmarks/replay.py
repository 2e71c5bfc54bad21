"""The lab's estimates against known truth, and its speed beside river, MABWiser and obp.

obp runs only on Python 3.10, and is left out unless --obp-python names one.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.regret import DATA, UCI, ask_peers, classification  # isort: skip (limits threads)

import numpy as np
import polars as pl

from allocation import make_policy
from allocation.lab import Log, LogRows, replay
from allocation.lab.estimators import EstimatorSums
from allocation.lab.playing import play
from allocation.lab.rewards import RewardModel
from benchmarks.harness import Report, peer_python
from benchmarks.peers import bandit_games as games
from experiments.files import Table
from experiments.lab.files import read_log
from experiments.lab.options import FileReplay

LOGS_PER_SET, ROWS_PER_LOG = 40, 2000
ESTIMATORS = ("replay", "ipw", "snipw", "dm", "dr")


def open_bandit(report, options):
    expected = json.loads((options.data / "expected.json").read_text())["obd"]
    for campaign in ("all", "men", "women"):
        path = options.data / f"obd/bts_{campaign}.csv.gz"
        log = read_log(Table(path), FileReplay(policies=["fixed"]), lambda share: None)
        (found,) = replay(log, ["fixed"]).policies
        reference = expected[campaign]["uniform_from_bts"]
        error = max(abs(getattr(found, n).value / reference[n] - 1) for n in ("ipw", "snipw"))
        report.add(f"Open Bandit {campaign}: relative error of IPW, SNIPW", error, at_most=1e-9)


def trained(x, labels, rows, floor, rng):
    """A contextual policy that learns no further, so that its true value can be computed."""
    arms = labels.max() + 1
    policy = make_policy("linucb", map(str, range(arms)), alpha=0, floor=floor)
    seen, shown = rng.integers(len(x), size=rows * arms), rng.integers(arms, size=rows * arms)
    policy.learn(shown, shown == labels[seen], x[seen])
    return policy


def estimates(target, x, labels, logging, rng):
    """The lab's estimators for a policy that is already trained, on a fresh log."""
    rows = rng.integers(len(x), size=ROWS_PER_LOG)
    shown = games.draw(logging[rows], rng)
    log = Log(target.keys)
    log.add(LogRows(shown, (shown == labels[rows]) * 1.0, logging[rows, shown], contexts=x[rows]))
    (logged,) = log.chunks()
    expectation = RewardModel(log, lambda rows: None).expect(logged, 0)
    played, sums = play(target, log, logged, expectation), EstimatorSums(len(log.arms))
    weight = played.chance / logged.probability
    odds = weight * log.low_probability
    kept = (rng.random(log.size) < odds) * np.maximum(odds, 1.0)
    sums.add(logged, played, weight, kept, expectation.of(logged.arm))
    figures = sums.figures(log, with_model=True)
    return [[(one := getattr(figures, name)).value, *one.interval] for name in ESTIMATORS]


def truth(report, options):
    covered = []
    for name in UCI:
        (x, labels), rng = classification(options.data, name), np.random.default_rng(13)
        logging, target = (
            trained(x, labels, 5, 0.6, rng).probabilities(x),
            trained(x, labels, 200, 0.1, rng),
        )
        true = target.probabilities(x)[np.arange(len(x)), labels].mean()
        found = np.array(
            [
                estimates(target, x, labels, logging, rng)
                for _ in range(LOGS_PER_SET * options.repeats)
            ]
        )
        covered.append((found[..., 1] <= true) & (true <= found[..., 2]))
        error = dict(
            zip(ESTIMATORS, np.sqrt(((found[..., 0] - true) ** 2).mean(axis=0)), strict=True)
        )
        report.add(f"{name}: DR's error over IPW's", error["dr"] / error["ipw"], "×", at_most=1)
    covered = np.concatenate(covered)
    for name, share in zip(ESTIMATORS, covered.mean(axis=0), strict=True):
        # Three standard errors. The direct method's interval is wide on purpose.
        slack = 3 * (0.95 * 0.05 / len(covered)) ** 0.5
        most = None if name == "dm" else min(0.95 + slack, 1)
        report.add(
            f"coverage of {name} ({len(covered)} logs)", share, at_least=0.95 - slack, at_most=most
        )


def per_second(policy, arms, events, model):
    x, shown, clicks = games.uniform_log(arms, events)
    start = time.process_time()
    log = Log.of(shown, clicks, 1 / arms, None if policy == "thompson" else x)
    replay(log, [policy], batch=games.REPLAY_BATCH, model=model)
    return events / (time.process_time() - start)


def speed(report, options):
    per_second("linucb", 10, 20_000, model=True)
    for policy in ("thompson", "linucb"):
        for arms in (10, 80):
            slow = 2000 if policy == "linucb" else 20_000
            jobs = [("river", policy, arms, slow), ("mabwiser", policy, arms, 60_000)]
            peers = dict(
                zip(("river", "MABWiser"), ask_peers("replay_peers.py", jobs), strict=True)
            )
            if options.obp_python:
                python = peer_python("obp", ["obp==0.5.7", "matplotlib<3.9"], options.obp_python)
                (peers["obp"],) = ask_peers(
                    "replay_peers.py", [("obp", policy, arms, slow)], python
                )
            label, ours = f"{policy}, {arms} arms", per_second(policy, arms, 1_000_000, model=False)
            for peer, rate in peers.items():
                report.add(f"{label}, {peer}", rate, "events/s")
            report.add(f"{label}, ours", ours, "events/s")
            report.add(
                f"{label}, ours with DR", per_second(policy, arms, 500_000, True), "events/s"
            )
            report.add(
                f"{label}, over the fastest peer", ours / max(peers.values()), "×", at_least=10
            )


def peak_mebibytes(path):
    columns = FileReplay(policies=["thompson"], arm="arm", click="click", probability="p")
    replay(read_log(Table(path), columns, lambda share: None), columns.policies)
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def memory(report, options):
    _, shown, clicks = games.uniform_log(10, 1_000_000, features=1)
    header, _, million = (
        pl.DataFrame({"arm": shown, "click": clicks, "p": 0.1}).write_csv().partition("\n")
    )
    peaks = []
    for millions in (5, 10):
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            file.writelines([header, "\n", *[million] * millions])
            file.flush()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peaks.append(fresh.submit(peak_mebibytes, file.name).result())
        report.add(f"peak memory, {millions}M rows from CSV", peaks[-1], "MiB")
    report.add("peak memory, 10M rows over 5M", peaks[1] / peaks[0], "×", at_most=1.15)


def main():
    parts = {part.__name__: part for part in (open_bandit, truth, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=DATA, help="holds obd/, uci/ and expected.json"
    )
    parser.add_argument("--only", choices=parts)
    parser.add_argument(
        "--repeats", type=int, default=1, help="multiplies the logs of each UCI set"
    )
    parser.add_argument("--obp-python", help="a Python 3.10 interpreter")
    options = parser.parse_args()
    if options.only not in ("speed", "memory") and not options.data.is_dir():
        parser.error(f"The public data sets are not in {options.data}. Give --data.")
    report = Report("Replay")
    for name in [options.only] if options.only else parts:
        parts[name](report, options)
    report.finish()


if __name__ == "__main__":
    main()
