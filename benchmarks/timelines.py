"""False verdicts and speed under a plan by time, whatever the shape of the traffic."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import Report
from benchmarks.verdicts import RUNS_AT_ONCE, Looks, Runs, users_at_win
from experiments.stats import Timeline, timeline_of
from experiments.stats.boundary import Design, critical
from experiments.stats.estimator import Values
from experiments.stats.timeline import STEPS

DAYS, BASE = 14, 0.03
# Hourly looks, for twice the planned time.
DAY = (np.arange(2 * DAYS * 24) + 0.5) / 24
EVEN = np.full(len(DAY), 0.5)


def _burst(start: float, days: float, times: float) -> Values:
    return np.where((start <= DAY) & (start + days > DAY), times, 1.0)


# Each hour's traffic, in any scale, and the variant's share of it.
TRAFFIC: dict[str, tuple[Values, Values]] = {
    "even": (np.ones(len(DAY)), EVEN),
    "days and weekends": ((1 + 0.8 * np.sin(2 * np.pi * DAY)) * (1 + (DAY % 7 >= 5)), EVEN),
    "traffic doubles every two days": (2 ** (np.minimum(DAY, DAYS) / 2), EVEN),
    "the variant ramps 1%, 10%, 50%": (
        np.ones(len(DAY)),
        np.select([DAY < 7, DAY < 12], [0.01, 0.1], 0.5),
    ),
    "a burst on day 1": (_burst(0, 1, 50), EVEN),
    "a burst on day 14": (_burst(13, 1, 200), EVEN),
    "three growing bursts": (
        _burst(6, 0.2, 100) * _burst(10, 0.2, 1e3) * _burst(13, 0.2, 1e4),
        EVEN,
    ),
}


def simulate(
    name: str, users: int, runs: int, rng: np.random.Generator, lift: float = 0.0
) -> Iterator[Runs]:
    """`users` come within the planned time."""
    traffic, share = TRAFFIC[name]
    hourly = np.rint(traffic * users / traffic[DAY < DAYS].sum()).astype(int)
    for _ in range(runs // RUNS_AT_ONCE):
        variant = rng.binomial(hourly, share, (RUNS_AT_ONCE, len(DAY)))
        n = np.stack([hourly - variant, variant], axis=1)
        y = rng.binomial(n, BASE * np.array([1, 1 + lift])[:, None])
        yield Runs(np.broadcast_to([1 - share, share], n.shape), n * 1.0, y * 1.0)


def from_traffic(runs: Runs) -> list[Timeline]:
    """As the worker has it at each look. The runs' traffic is alike, so one stands for all."""
    step = np.minimum(DAY * STEPS // DAYS, STEPS).astype(int)
    return [
        timeline_of(
            *(np.bincount(step[:hours], n[:hours], STEPS + 1) for n in runs.n[0]),
            hours / 24 / DAYS,
        )
        for hours in range(1, len(DAY) + 1)
    ]


def from_the_calendar(runs: Runs) -> list[Timeline]:
    return [Timeline(hours / 24 / DAYS) for hours in range(1, len(DAY) + 1)]


@np.errstate(divide="ignore", invalid="ignore")
def verdicts(runs: Runs, timelines: Callable[[Runs], list[Timeline]] = from_traffic) -> Values:
    """For each run and look: 1 for better, -1 for worse, and 0 for neither."""
    looks = Looks.of(runs)
    information = Design().progress(looks.found)
    bounds = [
        critical("planned", 0.05, information[:, look], timeline=timeline)
        for look, timeline in enumerate(timelines(runs))
    ]
    z = looks.found.difference / looks.found.se
    return np.where(looks.ready & (np.abs(z) >= np.transpose(bounds)), np.sign(z), 0)


def timelines(report: Report, rng: np.random.Generator, runs: int = 6000) -> None:
    for name in TRAFFIC:
        batches = list(simulate(name, 2_000_000, runs, rng))
        for way, limit in ((from_the_calendar, None), (from_traffic, 5)):
            erred = np.mean([verdicts(batch, way).any(axis=1) for batch in batches])
            label = f"{name}: progress {way.__name__.replace('_', ' ')}"
            report.add(label, 100 * erred, "% of runs", at_most=limit)
    for users in (56_000, 560_000):
        batches = list(simulate("even", users, runs, rng, lift=0.5))
        by_time, by_effect = (
            np.quantile([users_at_win(judge(b), b.users) for b in batches], 0.8, method="higher")
            for judge in (verdicts, lambda batch: Looks.of(batch).verdicts(Design()))
        )
        name = f"+50%, {users // DAYS:,} users a day"
        report.add(f"{name}: planned for 10%", by_effect, "users for 80% power")
        report.add(f"{name}: by time, over that", by_time / by_effect, "×", at_most=1)
