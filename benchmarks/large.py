"""A large experiment, written straight into a site's logs."""

import time
from contextlib import contextmanager

import psutil
import psycopg

from tests.support.waiting import wait_until

HOURS = 72
DAYS = 14

BEGAN = f"now() - interval '{DAYS + 4} days' + interval '{DAYS} days' * n / %(units)s"
UNIT = "%(key)s || '-' || left(md5(n::text), 16)"
_EXPOSURES = f"""
    INSERT INTO exposure (phase_id, epoch_id, at, unit, bucket, arm)
    SELECT %(phase)s, %(epoch)s, {BEGAN}, {UNIT}, 'all',
        CASE WHEN random() < 0.5 THEN 'a' ELSE 'b' END
    FROM generate_series(1::bigint, %(units)s) AS n"""
# From a day before each unit's exposure to a little after its window, in no order of unit.
_EVENTS = f"""
    INSERT INTO event (project_id, at, unit, name, value)
    SELECT %(project)s, {BEGAN} + interval '100 hours' * (random() - 0.24), {UNIT}, 'order',
        round((exp(3 + random() * 2))::numeric, 2)
    FROM (SELECT 1 + floor(random() * %(units)s)::bigint AS n
          FROM generate_series(1, %(events)s)) drawn"""


def load(site, key, units, events):
    """Start an experiment, give it logs, and return its phase's id. Its sums are not built."""
    metric = {"key": "revenue", "kind": "sum", "event": "order", "window_seconds": HOURS * 3600}
    body = {"key": key, "arms": [{"key": "a"}, {"key": "b"}], "metrics": [metric]}
    site.api.post("/api/v1/experiments", json=body).raise_for_status()
    epoch = site.api.post(f"/api/v1/experiments/{key}/start").json()["epoch"]
    ((project, phase),) = site.sql(
        "SELECT project_id, phase_id FROM experiments_experiment WHERE key = %s", [key]
    )
    params = {"key": key, "project": project, "phase": phase, "epoch": epoch}
    params |= {"units": units, "events": events}
    with psycopg.connect(site.database_url, autocommit=True) as database:
        database.execute("SELECT setseed(0.5); SET maintenance_work_mem = '1GB'")
        (index,) = database.execute("SELECT pg_get_indexdef('event_unit'::regclass)").fetchone()
        with database.transaction():
            database.execute("DROP INDEX event_unit")
            database.execute(_EXPOSURES, params)
            database.execute(_EVENTS, params)
            database.execute(index)
        database.execute(
            f"UPDATE experiments_phase SET started_at = now() - interval '{DAYS + 4} days' "
            f"WHERE id = {phase}"
        )
        database.execute("VACUUM ANALYZE exposure, event")
        database.execute("CHECKPOINT")
    return phase


def rebuild(site, key, units):
    """The seconds from asking for a rebuild until the results show every unit."""

    def results():
        return site.api.get(f"/api/v1/experiments/{key}/results").json()

    began = time.perf_counter()
    site.api.post(f"/api/v1/experiments/{key}/rebuild").raise_for_status()
    wait_until(lambda: results()["buckets"][0]["units"] == units, timeout=900, interval=0.25)
    return time.perf_counter() - began


def part(site, name):
    """One of the site's own processes."""
    children = psutil.Process(site.process.pid).children()
    return next(child for child in children if name in " ".join(child.cmdline()))


@contextmanager
def paused(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def median_ms(call, times=100):
    def once():
        began = time.perf_counter()
        call().raise_for_status()
        return (time.perf_counter() - began) * 1000

    return sorted(once() for _ in range(times))[times // 2]
