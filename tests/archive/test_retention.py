"""Each row is in the database or in the archive, once, whatever happens on the way."""

from datetime import UTC, datetime, timedelta
from itertools import count, pairwise

import polars as pl
import pytest
from django.utils import timezone

from experiments.archive import files, frames, retention, store
from experiments.archive.restoring import bring_back
from experiments.archive.state import ASK_THE_OPERATOR, state_of
from experiments.archive.store import ArchiveError
from experiments.core import sql
from experiments.core.audit import COMMAND_LINE
from experiments.logs import partitions
from experiments.logs.partitions import make_ahead, partitions_of
from experiments.models import Experiment
from experiments.models.archive import LogFile
from tests.support.archives import DAY, fill, finish, logged, old_run
from tests.support.logs import Run, names

AWKWARD = ["", 'a"b\\c', "NULL", "{x,y}", "line\nbreak\u2028", "é😀", None]


def on_disk(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*/*") if path.is_file())


def listed():
    return sorted(LogFile.objects.filter(listed=True).values_list("path", flat=True))


@pytest.mark.parametrize(
    ("period", "most", "same"), [("month", 31, "%d"), ("week", 7, "%a"), ("day", 1, "%T")]
)
def test_partitions_are_made_ahead_and_any_time_has_one(db, settings, period, most, same):
    settings.PARTITION_PERIOD = period
    run, now = Run(), timezone.now()
    times = [datetime(year, 1, 1, tzinfo=UTC) for year in (1, 2019, 9999)]
    for at in times + [now + timedelta(days=days) for days in range(0, 3 * most + 9, 3)]:
        run.event("click", "u", at=(at - run.zero).total_seconds())
    before = logged()
    for days in range(0, 2 * most + 1, -(-most // 5)):
        make_ahead(now + timedelta(days=days))
        assert partitions_of("event")[-1].start > now + timedelta(days=days + 2)
    found = partitions_of("event")
    assert (found[0].start, found[-1].end) == (None, None)
    assert all(one.end == following.start for one, following in pairwise(found))
    assert len(found) > 3
    assert all((one.end - one.start).days <= most for one in found[1:-1])
    assert len({f"{one.end:{same}}" for one in found[1:-1]}) == 1
    assert logged() == before


def test_every_value_comes_back_as_it_was(folder, monkeypatch):
    monkeypatch.setattr(retention, "LOT_BYTES", 16384)
    run = old_run(arms="abc", mode="per_request")
    fill(run, events=200)
    run.event("odd", AWKWARD[1:6], items=AWKWARD, id="", properties={"n": 1.10, "é": AWKWARD})
    run.event("odd", names("v", 4), values=[5e-324, 1e300, 0.1 + 0.2, 1e15], items=[])
    run.decide("v", "ab", positions=[3, 1], probabilities=[5e-324, None], candidates=AWKWARD)
    sql.execute("""UPDATE event SET value = '-0' WHERE value = 1e15;
        UPDATE decision SET context = '{"b":  1, "a": "\\u0000"}' WHERE unit = 'v'""")
    finish(run)
    before = logged()
    assert retention.run() == {"event": 209, "decision": 81}
    assert logged() == []
    assert len(listed()) > 4
    assert pl.read_parquet(folder / "event/*/*.parquet").height == 209
    assert [one.start for one in partitions_of("event")].count(None) == 1
    assert len(partitions_of("event")) == 3, "the two emptied partitions are one"
    bring_back(run.experiment, COMMAND_LINE)
    assert logged() == before
    assert on_disk(folder) == []
    assert not retention.run(), "what was brought back stays for a while"


@pytest.mark.parametrize("state", ["running", "paused", "rolled_out"])
def test_a_live_experiment_keeps_its_logs_and_its_look_back(folder, state):
    run = old_run(days_ago=140)
    run.event("click", "past", at=-12 * DAY)
    run.event("click", "long-past", at=-60 * DAY)
    run.results()
    Experiment.objects.update(state=state)
    run.experiment.phases.update(measuring=False)
    assert retention.run() == {"event": 1}
    assert sql.rows("SELECT unit FROM event") == [("past",)]
    assert [one.needed_by for one in state_of(run.project).partitions if one.needed_by] == [
        ["test"]
    ]
    assert state_of(run.project).experiments == []


def test_a_failure_at_any_step_loses_and_doubles_nothing_even_with_late_rows(folder, monkeypatch):
    class Killed(BaseException):
        pass

    run = old_run()
    run.split({"a": 5, "b": 5}, 5)
    finish(run)
    late, fuse = count(), [0]

    def step(real, writing):
        def hooked(*args, **more):
            result = real(*args, **more)
            if writing:
                row = {"project": run.project.pk, "at": run.zero, "unit": f"late-{next(late)}"}
                sql.rows(
                    "INSERT INTO event (project_id, at, unit, name, value, items) "
                    "VALUES (%(project)s, %(at)s, %(unit)s, 'x', 0.1, '{\"a,b\"}') RETURNING 1",
                    row,
                )
            fuse[0] -= 1
            if fuse[0] == 0:
                raise Killed
            return result

        return hooked

    with monkeypatch.context() as patch:
        patch.setattr(store.Folder, "put", step(store.Folder.put, True))
        patch.setattr(frames, "columns_of", step(frames.columns_of, True))
        patch.setattr(sql, "execute", step(sql.execute, False))
        for kills in count():
            fuse[0] = kills + 1
            try:
                retention.run()
                break
            except Killed:
                pass
    assert kills > 15
    assert on_disk(folder) == listed()
    assert sql.value("SELECT count(*) FROM event") == 2, "the rows that came during the last copy"
    bring_back(run.experiment, COMMAND_LINE)
    rows = sql.rows("SELECT unit FROM event WHERE value = 0.1 AND items = '{\"a,b\"}'")
    assert sorted(unit for (unit,) in rows) == sorted(names("late", next(late)))
    assert sql.value("SELECT count(*) FROM event WHERE name = 'click'") == 10


@pytest.mark.parametrize(
    ("where", "name", "fault", "said"),
    [
        (
            store.Folder,
            "get",
            lambda data: data.removesuffix(b"PAR1"),
            "not the file that was written",
        ),
        (frames, "from_lines", lambda rows: rows[1:], "differs"),
        (frames, "from_lines", lambda rows: rows.with_columns(value=pl.lit(2.0)), "differs"),
    ],
)
def test_nothing_is_dropped_unless_its_copy_is_right(folder, monkeypatch, where, name, fault, said):
    run = old_run()
    run.split({"a": 5}, 5)
    finish(run)
    before, real = logged(), getattr(where, name)
    monkeypatch.setattr(where, name, lambda *args: fault(real(*args)))
    with pytest.raises(ArchiveError, match=said):
        retention.run()
    assert (logged(), listed()) == (before, [])
    assert said in state_of(None).error
    assert state_of(run.project).error == ASK_THE_OPERATOR, "the cause may name others' files"


def test_an_experiment_that_comes_to_need_a_partition_during_its_copy_keeps_it(folder, monkeypatch):
    def exclusively(*args, real=partitions.exclusively):
        real(*args)
        Experiment.objects.update(state="rolled_out")

    run = old_run()
    run.split({"a": 5}, 5)
    finish(run)
    monkeypatch.setattr(partitions, "exclusively", exclusively)
    assert not retention.run()
    assert (len(logged()), on_disk(folder)) == (5, [])


def test_a_flood_of_late_rows_puts_the_swap_off(folder, monkeypatch):
    def copy_blocks(*args, real=retention.copy_blocks):
        run.event("click", names("late", retention.MOST_LATE_ROWS + 1))
        return real(*args)

    run = old_run()
    run.split({"a": 5}, 5)
    finish(run)
    with monkeypatch.context() as patch:
        patch.setattr(retention, "copy_blocks", copy_blocks)
        patch.setattr(retention, "holders", lambda *args: set())
        assert not retention.run().total()
    assert (len(logged()), on_disk(folder)) == (retention.MOST_LATE_ROWS + 6, [])
    run.results()
    assert retention.run() == {"event": retention.MOST_LATE_ROWS + 6}


def test_a_missing_folder_or_a_damaged_file_is_named(folder, settings):
    run = old_run()
    run.split({"a": 5}, 5)
    finish(run)
    retention.run()
    (folder / listed()[0]).write_bytes(b"damaged")
    assert listed()[0] in files.verify(lambda share: None)[1][0]
    with pytest.raises(ArchiveError, match="not the file"):
        bring_back(run.experiment, COMMAND_LINE)
    settings.ARCHIVE = str(folder / "unmounted")
    with pytest.raises(ArchiveError, match="unmounted, does not exist"):
        retention.run()
