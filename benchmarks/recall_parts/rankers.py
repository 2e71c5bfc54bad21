"""Learned rankers on KuaiRand and on simulated visitors, dueling, and interleaving.

Settings were chosen on KuaiRand's "tune" period and on seeds from 100 up.
"""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import polars as pl

from allocation import Arm, make_policy
from allocation.base.types import Floats
from allocation.ranking.examples import Encoded, Examples, Shown
from allocation.ranking.network import Network
from allocation.ranking.objectives import auc, log_expected
from allocation.ranking.versions import train
from benchmarks.harness import Report
from benchmarks.recall_parts import kuairand
from experiments.stats import Cell, compare
from experiments.stats.paired import Pairs, compare_paired
from tests.support.shoppers import Feed, Funnel, pairs_of

MIN_TO_RANK = 5
FUNNEL_ROWS = 60_000
DUELS = 4000
NOISES, READERS, TESTS = (0.7, 0.5), 20_000, 100
AA_TESTS, AA_READERS = 200, 250


def run(report: Report) -> None:
    watch_time(report, "judge")
    funnel(report, range(5))
    dueling(report, range(3))
    interleaving(report, 0)


def _logits(network: Network, examples: Examples) -> Floats:
    return Encoded.by(network, examples).logits(network.weights, np.arange(len(examples)))


def watch_time(report: Report, period: Literal["tune", "judge"]) -> None:
    """The inputs are all known before the impression. `long_view` and `is_click` are not inputs."""
    arms = {
        item.key: Arm(item.key, item.categories, {**(item.features or {}), "author": None})
        for item in kuairand.items()
    }
    cutoff, end = kuairand.PERIODS[period]
    users = kuairand.table("user_features", user_id=pl.String)
    users = users.select("user_id", "user_active_degree", "register_days", "follow_user_num")
    # The sequences end before the log begins.
    past = kuairand.table("user_sequences_0408_0424", user_id=pl.String, long_view_seq=pl.String)
    long_views = pl.col("long_view_seq").fill_null("").str.count_matches(r"\d+")
    past = past.select("user_id", "history_len", past_long_views=long_views / pl.col("history_len"))
    known = {row.pop("user_id"): row for row in users.join(past, "user_id").iter_rows(named=True)}
    log = kuairand.log().with_columns(seconds=pl.col("play_time_ms") / 1000)
    earlier = log.filter(pl.col("time_ms") < cutoff * 1000)
    later = log.filter(pl.col("time_ms").is_between(cutoff * 1000, end * 1000, "left"))
    later = later.filter(pl.len().over("user_id") >= MIN_TO_RANK)

    def examples(rows: pl.DataFrame, label: str) -> Examples:
        shown = (
            Shown([video], [reward], {"tab": str(tab), **known.get(user, {})})
            for user, video, tab, reward in rows["user_id", "video_id", "tab", label].iter_rows()
        )
        return Examples(shown, arms.__getitem__)

    judged, seconds, firsts = examples(later, "seconds"), later["seconds"].to_numpy(), {}
    for objective, label in (("clicks", "is_click"), ("watch_time", "seconds")):
        network = train(objective, examples(earlier, label)).network
        score = log_expected(np, objective, _logits(network, judged))
        best = pl.col("seconds").get(pl.col("score").arg_max())
        ranked = later.with_columns(score=score).group_by("user_id").agg(best).sort("user_id")
        firsts[objective] = ranked["seconds"].to_numpy()
        report.add(
            f"{objective} model: each user's top video", firsts[objective].mean(), "s watched"
        )
        found = auc(score, seconds, np.ones(len(seconds)))
        report.add(f"{objective} model: AUC weighted by watch time", found or np.nan)
    usual = later.group_by("user_id").agg(pl.col("seconds").mean())["seconds"].to_numpy()
    report.add("random order: each user's top video", usual.mean(), "s watched")
    gain = firsts["watch_time"] - firsts["clicks"]
    low = gain.mean() - 1.96 * gain.std() / np.sqrt(len(gain))
    report.add("watch_time over clicks, low end of 95% interval", low, "s", at_least=0)


def funnel(report: Report, seeds: Iterable[int]) -> None:
    """The rival is the same network trained on clicked rows, times one trained on clicks."""
    found = []
    for seed in seeds:
        world = Funnel(seed)
        log = world.log(FUNNEL_ROWS)
        clicks = [shown._replace(rewards=shown.clicks) for shown in log]
        everything = Examples(Shown(world.keys, [0.0] * len(world.keys), c) for c in world.contexts)
        everything.slot[:] = 0
        esmm, ctr, cvr = (
            _logits(train(objective, Examples(rows), seed=seed).network, everything)
            for objective, rows in (
                ("conversion", log),
                ("clicks", clicks),
                ("clicks", [shown for shown in log if shown.clicks[0]]),
            )
        )
        truth, rate = world.ctr * world.cvr, world.cvr.ravel()
        row = []
        for logits in (esmm, np.hstack([ctr, cvr])):
            score = log_expected(np, "conversion", logits).reshape(truth.shape)
            top = np.take_along_axis(truth, np.argsort(-score)[:, :10], axis=1)
            whole = auc(score.ravel(), truth.ravel(), 1 - truth.ravel())
            row.append([auc(logits[:, 1], rate, 1 - rate), whole, 100 * top.mean()])
        found.append(row)
    figures = np.array(found, float)
    names = ("AUC of pCVR", "AUC of pCTR × pCVR", "conversions per 100 of the top ten")
    for name, (ours, rival) in zip(names, figures.transpose(2, 1, 0), strict=True):
        report.add(f"clicked rows only: {name}", rival.mean())
        report.add(f"ESMM: {name}", ours.mean(), at_least=rival.mean())
        report.add(f"ESMM: {name}, ahead in", (ours > rival).sum(), f"of {len(ours)} funnels")


def dueling(report: Report, seeds: Iterable[int]) -> None:
    """Its slates, perturbations included, against the order that it was offered."""
    runs = []
    for seed in seeds:
        feed = Feed(seed)
        runs.append(feed.duel(make_policy("dueling", feed.arms, seed), DUELS))
    expected = np.mean(runs, axis=0)
    for name, part, target in (("first", expected[:100], None), ("last", expected[-1000:], 1.1)):
        ratio = part[:, 0].sum() / part[:, 1].sum()
        title = f"dueling: clicks over its start, {name} {len(part):,} of {DUELS:,} slates"
        report.add(title, ratio, "×", at_least=target)


def interleaving(report: Report, seed: int) -> None:
    """Both tests draw readers from one simulated crowd, and stop at their first verdict."""
    feed, rng = Feed(seed), np.random.default_rng(seed)
    crowd = feed.readers(READERS, NOISES, seed)
    effect = crowd[:, 2].sum() / crowd[:, 1].sum() - 1
    report.add("the better ranker's lift in CTR", 100 * effect, "%")

    def mixed(readers: Floats, min_effect: float = effect) -> str:
        return compare_paired(Pairs(*pairs_of(readers[:, 3:])), min_effect=min_effect).verdict

    def split(readers: Floats) -> str:
        cells = []
        for side in (0, 1):
            d, y = readers[side::2, 0], readers[side::2, 1 + side]
            cells.append([Cell(0.5, len(y), y.sum(), y @ y, d.sum(), d @ d, y @ d)])
        return compare(*cells, min_effect=effect).verdict

    needed = {}
    looks = np.geomspace(60, 60_000, 100).astype(int)
    for name, verdict in (("A/B test", split), ("interleaving", mixed)):
        draws = (crowd[rng.integers(READERS, size=looks[-1])] for _ in range(TESTS))
        users, verdicts = zip(*(_first(verdict, one, looks) for one in draws), strict=True)
        needed[name] = np.median(users)
        report.add(f"{name}: median users to a verdict", needed[name])
        report.add(f"{name}: named the better ranker", 100 * verdicts.count("better") / TESTS, "%")
    ratio = needed["A/B test"] / needed["interleaving"]
    report.add("users for an A/B test over interleaving", ratio, "×", at_least=1.5)

    # Fresh readers for each test. The plan ends about half-way, so looks go on well past it.
    draws = (feed.readers(AA_READERS, NOISES[:1] * 2, seed + test) for test in range(AA_TESTS))
    looks = np.arange(30, AA_READERS + 1, 2)
    wrong = [_first(lambda r: mixed(r, 0.8), one, looks)[1] != "none" for one in draws]
    report.add("interleaving: false verdicts in A/A, peeking", 100 * np.mean(wrong), "%", at_most=5)


def _first(
    verdict: Callable[[Floats], str], readers: Floats, looks: Iterable[int]
) -> tuple[int, str]:
    for look in looks:
        if (found := verdict(readers[:look])) in ("better", "worse"):
            return look, found
    return len(readers), "none"
