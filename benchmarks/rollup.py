"""Roll-ups beside the query that warehouse-style tools rerun at each refresh.

make bench B=rollup [ARGS="UNITS EVENTS"]
"""

import os
import random
import statistics
import sys
import time
from pathlib import Path

from benchmarks import large
from benchmarks.harness import Report
from tests.support.site import Site

NEW_EVENTS = 10_000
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


def absorb(site, phase):
    """The worker's whole share of new events: dispatch, roll-up and results, with their commits."""
    from experiments.measuring import loop, results

    chosen = site.sql(
        "SELECT unit, at + interval '1 hour' FROM exposure WHERE phase_id = %s "
        f"ORDER BY random() LIMIT {NEW_EVENTS}",
        [phase],
    )
    events = [
        {"name": "order", "unit": unit, "at": at.isoformat(), "value": random.uniform(5, 99)}
        for unit, at in chosen
    ]
    assert site.api.post("/api/v1/events", json={"events": events}).json()["accepted"]
    return timed(lambda: (loop.absorb(60), results.compute(phase)))[0]


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(units=2_000_000, events=10_000_000):
    report = Report(f"Roll-ups, {units:,} units and {events:,} events")
    with Site() as site:
        large.load(site, "small", 20_000, 100_000)
        large.rebuild(site, "small", 20_000)
        phase = large.load(site, "large", units, events)
        raw = min(timed(lambda: site.sql(RAW, [phase]))[0] for _ in range(2))
        report.add("raw query, the better of two", raw, "s")
        rebuilt = large.rebuild(site, "large", units)
        report.add("full rebuild, by the worker", rebuilt, "s")
        report.add("rebuild over the raw query", rebuilt / raw, "×", at_most=2)

        os.environ["MANYARMS_DATA_DIR"] = str(site.data_dir)
        from manyarms.runtime import setup_django

        setup_django()
        # The same code as the worker's, called here so that its waits between rounds are left out.
        with large.paused(large.part(site, "scheduler")):
            time.sleep(2)
            absorbed = statistics.median(absorb(site, phase) for _ in range(5))
            small, big = (
                large.median_ms(lambda key=key: site.api.get(f"/api/v1/experiments/{key}/results"))
                for key in ("small", "large")
            )
        report.add(f"absorbing {NEW_EVENTS:,} events, median of five", absorbed, "s")
        report.add("absorbing over the raw query", absorbed / raw, "×", at_most=1 / 20)
        report.add("results call at 20,000 units", small, "ms")
        report.add(f"results call at {units:,} units", big, "ms")
        report.add("large over small", big / small, "×", at_most=1.2)
        memory = max(peak_megabytes(large.part(site, name)) for name in ("live", "slow"))
        report.add("a worker's peak memory", memory, "MB", at_most=500)

        ((_, _, total, _), _) = site.sql(RAW, [phase])
        ((stored,),) = site.sql(
            "SELECT sum(y)::float8 FROM cell JOIN experiments_series s ON s.id = series_id "
            "WHERE s.phase_id = %s AND arm = 'a'",
            [phase],
        )
        report.add("relative error of the sums", abs(stored / total - 1), at_most=1e-9)
        from manyarms.database import disconnect_django

        disconnect_django()
    report.finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
