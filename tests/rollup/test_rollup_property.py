"""However events arrive and workers fail, the incremental sums equal a rebuild."""

import random
import threading
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
from django.db import Error, connection
from django.utils import timezone
from pytest import approx

from experiments.core import sql
from experiments.learning import per_request
from experiments.learning.current import policy_of
from experiments.rollup import absorbing, housekeeping
from experiments.rollup.dispatch import dispatch
from experiments.rollup.series import rebuild
from experiments.rollup.sums import CELL, CELL_BIN, ITEM_TALLY, SLOT_TALLY
from tests.support.logs import Run, metric, names

SHORT = {"window_seconds": 60}
METRICS = [
    metric("ctr", "click", **SHORT),
    metric("sum", "order", cap=70, after_event="click", **SHORT),
    metric("ratio", numerator="order", denominator="click", cap=90, **SHORT),
    metric("quantile", "order", **SHORT),
    metric("ctr", "click", "listed", impression_event="list", **SHORT),
    metric("reader_entropy", impression_event="list", **SHORT),
]
LOGS = "exposure, decision, event, alias, stray, touch, unit_value, showing"


@pytest.fixture
def committed(transactional_db):
    yield
    tables = ", ".join(table.name for table in (CELL, CELL_BIN, SLOT_TALLY, ITEM_TALLY))
    sql.execute(f"TRUNCATE {LOGS}, {tables}")


def writes(run, chance):
    """Each is one commit. Their order here is not the order of their times."""
    units, arms, found = names("u", 12), "abc", []
    for unit in units:
        at, bucket = chance.uniform(0, 200), chance.choice(["all", "other"])
        arm = chance.choice(arms) if run.experiment.sticky else ""
        found.append(partial(run.expose, unit, arm, bucket, at))
        for _ in range(0 if arm else 4):
            found.append(
                partial(
                    run.decide, unit, chance.sample(arms, 2), bucket, at + chance.uniform(0, 400)
                )
            )
    for _ in range(130):
        name = chance.choice(["click", "click", "order", "list"])
        about = (
            {"items": chance.sample(arms, 2)}
            if name == "list"
            else {"item": chance.choice([*arms, *arms, None])}
        )
        event = partial(
            run.event, name, chance.choice(units), chance.uniform(-20, 500), chance.random() < 0.5
        )
        found += [partial(event, value=chance.uniform(1, 100), **about)] * chance.choice([1, 1, 2])
    found += [partial(run.alias, "u-0", "u-1"), partial(run.alias, "u-2", "u-3", "u-4")]
    chance.shuffle(found)
    return found


def work(run, stop, chance, deaths):
    """A worker that is often killed just before it would commit."""
    while not stop.is_set():
        with suppress(Error):
            doomed.now = chance.random() < 0.25
            dispatch(timezone.now())
            absorbing.roll_up(run.experiment.phase_id, timezone.now(), per_request.learn)
            stop.wait(0.01)
            continue
        deaths.append(1)
        connection.close()
    connection.close()


doomed = threading.local()


def sums():
    found = {}
    for table in (CELL, CELL_BIN, SLOT_TALLY, ITEM_TALLY):
        keys = ", ".join(f"{key}::text" for key in table.keys)
        for row in sql.rows(
            f"SELECT metric, {keys}, {', '.join(table.sums)} FROM {table.name} "
            "JOIN experiments_series s ON s.id = series_id WHERE s.phase_id IS NOT NULL"
        ):
            size = len(table.keys) + 1
            for name, value in zip(table.sums, row[size:], strict=True):
                if abs(value) > 1e-6:
                    found[table.name, *row[:size], name] = float(value)
    return found


@pytest.mark.parametrize(("mode", "seed"), [("sticky", 1), ("per_request", 2)])
def test_incremental_sums_equal_a_rebuild(committed, monkeypatch, mode, seed):
    def mark_due(*args, real=absorbing.mark_due):
        if getattr(doomed, "now", False):
            sql.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        real(*args)

    monkeypatch.setattr(absorbing, "mark_due", mark_due)
    chance, stop, deaths = random.Random(seed), threading.Event(), []
    buckets = [{"key": "all"}, {"key": "other", "policy": {"name": "thompson"}}]
    run = Run(arms="abc", mode=mode, buckets=buckets, metrics=METRICS)
    workers = [
        threading.Thread(target=work, args=(run, stop, random.Random(n), deaths)) for n in (1, 2)
    ]
    for worker in workers:
        worker.start()
    try:
        for write in writes(run, chance):
            write()
            stop.wait(0.01)
        while not deaths:
            stop.wait(0.05)
    finally:
        stop.set()
        for worker in workers:
            worker.join()

    def learnt():
        policy = policy_of(run.experiment, run.experiment.buckets.last()).policy
        return {
            arm["key"]: (arm["impressions"], arm["reward"]) for arm in policy.describe()["arms"]
        }

    run.results()
    incremental, model = sums(), learnt()
    rebuild(run.experiment)
    run.results()
    assert {key[1] for key in incremental} == {one["key"] for one in METRICS}
    assert incremental == approx(sums())
    assert run.experiment.sticky or model == learnt()


@pytest.mark.parametrize("mode", ["sticky", "per_request"])
def test_merging_slices_and_sweeping_change_no_result(db, time_machine, mode):
    run = Run(arms="abc", mode=mode, buckets=[{"key": "all"}, {"key": "other"}], metrics=METRICS)
    for write in writes(run, random.Random(3)):
        write()
    run.decide("last", "a", at=5 * 3600) if mode == "per_request" else run.expose(
        "last", "a", at=5 * 3600
    )
    before = run.results()
    rebuild(run.experiment)
    run.results()
    rows = "SELECT (SELECT count(*) FROM cell) + (SELECT count(*) FROM slot_tally)"
    many = sql.value(rows)
    housekeeping.tidy()
    run.event("unmeasured", "u-0")
    time_machine.move_to(timezone.now() + timedelta(seconds=1))
    after = run.results()
    assert sql.value(rows) < many / 2
    assert [one.difference for one in after.comparisons] == approx(
        [one.difference for one in before.comparisons]
    )
    assert after.periods == before.periods


def test_a_rebuild_asked_for_while_a_worker_makes_the_series_is_not_lost(committed, monkeypatch):
    def mark_due(*args, real=absorbing.mark_due):
        monkeypatch.undo()
        sql.aside(lambda: (run.expose("u", "a"), sql.execute("DELETE FROM touch WHERE size > 0")))
        sql.aside(lambda: rebuild(run.experiment))
        real(*args)

    run = Run()
    monkeypatch.setattr(absorbing, "mark_due", mark_due)
    assert run.arm("a").units == 1
