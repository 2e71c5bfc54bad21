"""Roll-ups beside the query that warehouse-style tools rerun at each refresh.

make bench B=rollup [ARGS="UNITS EVENTS"]

Ten times that size takes long to load, so load it once and measure it as often as you like:

make bench B=rollup ARGS="20000000 100000000 --load /var/tmp/large"
make bench B=rollup ARGS="--measure /var/tmp/large"
"""

import argparse
import json
import os
import random
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import capacity, large
from benchmarks.harness import Report
from tests.support.site import Site

NEW_EVENTS = 10_000
LOADED = "loaded.json"
RAW = f"""
    WITH first AS (SELECT unit, min(at) AS at, min(arm) AS arm FROM exposure
                   WHERE phase_id = %s GROUP BY unit),
    per_unit AS (
        SELECT first.arm, coalesce(sum(ev.value), 0) AS y FROM first
        LEFT JOIN event ev ON ev.unit = first.unit AND ev.name = 'order'
            AND ev.at >= first.at AND ev.at < first.at + interval '{large.HOURS} hours'
        GROUP BY first.unit, first.arm)
    SELECT arm, count(*), sum(y), sum(y * y) FROM per_unit GROUP BY arm ORDER BY arm"""


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def absorb(site, phase, units):
    """The worker's whole share of new events: dispatch, roll-up and results, with their commits."""
    from experiments.results import computing
    from experiments.services import measuring

    chosen = site.sql(
        "SELECT unit, at + interval '1 hour' FROM unnest(%(numbers)s::bigint[]) AS n "
        f"JOIN exposure ON unit = {large.UNIT} AND phase_id = %(phase)s",
        {"key": "large", "phase": phase, "numbers": random.sample(range(1, units), NEW_EVENTS)},
    )
    events = [
        {"name": "order", "unit": unit, "at": at.isoformat(), "value": random.uniform(5, 99)}
        for unit, at in chosen
    ]
    assert site.api.post("/api/v1/events", json={"events": events}).json()["accepted"]
    return timed(lambda: (measuring.absorb(60), computing.compute(phase)))[0]


@contextmanager
def running(data_dir):
    """A site, with this process set up on its database too."""
    with Site(data_dir) as site:
        os.environ["MANYARMS_DATA_DIR"] = str(site.data_dir)
        from manyarms.runtime import setup_django

        setup_django()
        from manyarms.database import disconnect_django

        try:
            yield site
        finally:
            disconnect_django()


def load(site, units, events, period):
    large.partition(period)
    large.load(site, "small", 20_000, 100_000)
    phase = large.load(site, "large", units, events)
    loaded = {"phase": phase, "units": units, "events": events, "period": period}
    (site.data_dir / LOADED).write_text(json.dumps(loaded))


def measure(site, phase, units, events, period):
    report = Report(f"Roll-ups, {units:,} units and {events:,} events, partitioned by {period}")
    # An earlier run's sums, which would otherwise be swept during the timing.
    site.sql("TRUNCATE unit_value, cell")
    large.rebuild(site, "small", 20_000)
    runs = [timed(lambda: site.sql(RAW, [phase]))[0] for _ in range(2)]
    report.add("raw query, the better of two", raw := min(runs), "s")
    with capacity.postgres_memory(site, report, "in a rebuild"):
        rebuilt = large.rebuild(site, "large", units)
    report.add("full rebuild, by the worker", rebuilt, "s")
    report.add("rebuild over the raw query", rebuilt / raw, "×", at_most=2)

    # The same code as the worker's, called here so that its waits between rounds are left out.
    with large.paused(large.part(site, "scheduler")):
        time.sleep(2)
        absorbed = statistics.median(absorb(site, phase, units) for _ in range(5))
        small, big = (
            large.median_ms(lambda key=key: site.api.get(f"/api/v1/experiments/{key}/results"))
            for key in ("small", "large")
        )
        report.add(f"absorbing {NEW_EVENTS:,} events, median of five", absorbed, "s")
        report.add("absorbing over the raw query", absorbed / raw, "×", at_most=1 / 20)
        report.add("results call at 20,000 units", small, "ms")
        report.add(f"results call at {units:,} units", big, "ms")
        report.add("large over small", big / small, "×", at_most=1.2)
        workers = (large.part(site, name) for name in ("live", "slow"))
        memory = max(capacity.status_megabytes(worker, "VmHWM") for worker in workers)
        report.add("a worker's peak memory", memory, "MB", at_most=500)
        capacity.storage(site, report, capacity.intake(site, report, "large", units))

    ((_, _, total, _), _) = site.sql(RAW, [phase])
    ((stored,),) = site.sql(
        "SELECT sum(y)::float8 FROM cell JOIN experiments_series s ON s.id = series_id "
        "WHERE s.phase_id = %s AND arm = 'a'",
        [phase],
    )
    report.add("relative error of the sums", abs(stored / total - 1), at_most=1e-9)
    return report


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("units", type=int, nargs="?", default=2_000_000)
    parser.add_argument("events", type=int, nargs="?", default=10_000_000)
    parser.add_argument("--period", choices=["month", "week", "day"], default="month")
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--load", type=Path, metavar="DIR", help="only load a new data directory")
    step.add_argument("--measure", type=Path, metavar="DIR", help="measure one that was loaded")
    options = parser.parse_args()
    if options.load and options.load.exists():
        parser.error(f"{options.load} exists already")
    if options.measure and not (options.measure / LOADED).exists():
        parser.error(f"{options.measure} was not loaded, or not to the end")
    with running(options.load or options.measure) as site:
        if not options.measure:
            seconds, _ = timed(lambda: load(site, options.units, options.events, options.period))
            print(f"Loaded in {seconds:.0f} s", file=sys.stderr)
        if options.load:
            return
        report = measure(site, **json.loads((site.data_dir / LOADED).read_text()))
    report.finish()


if __name__ == "__main__":
    main()
