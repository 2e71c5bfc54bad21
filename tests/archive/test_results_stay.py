"""Whatever would read archived logs is refused, or waits for them and says so."""

import io
from datetime import timedelta

import pytest
from django.utils import timezone
from pytest import approx

from experiments.archive import erasure, restoring, retention
from experiments.core import sql
from experiments.core.audit import COMMAND_LINE
from experiments.core.errors import Conflict
from experiments.files import Table
from experiments.lab.sources import log_of
from experiments.logs.dirty import mark_dirty
from experiments.logs.spans import GONE
from experiments.models import Change, Experiment, ImportedFile, Job, Project, Upload
from experiments.models.archive import LogFile
from experiments.results.reading import results_of
from experiments.rollup.parking import WAITING
from experiments.rollup.series import rebuild
from experiments.services.exclusions import exclusion_add, exclusion_remove
from experiments.services.file_specs import ImportSpec
from experiments.services.lifecycle import experiment_rebuild
from experiments.services.measuring import catch_up
from experiments.services.rollouts import rollout_start, rollout_undo
from experiments.services.specs import ExclusionSpec, RolloutSpec
from experiments.serving.lookup import lookup
from experiments.transfer import exports
from experiments.transfer.imports.importing import import_file
from experiments.worker.finishing import finish_phase
from experiments.worker.jobs import job_run
from tests.support.archives import fill, finish, logged, old_run, sums
from tests.support.logs import metric
from tests.support.people import client_of, member
from tests.support.team import Api

METRICS = [metric("ctr", "click"), metric("sum", "order")]


@pytest.fixture(autouse=True)
def jobs_report_inside_the_transaction(monkeypatch):
    monkeypatch.setattr(sql, "aside", lambda work: work())


def archived(mode="sticky"):
    run = old_run(arms="abc", mode=mode, metrics=METRICS)
    fill(run, units=10, events=80)
    finish(run)
    assert retention.run()
    return run


def exclude(run, **spec):
    exclusion_add(project=run.project, spec=ExclusionSpec(**spec), actor=COMMAND_LINE)


def now_shown(run):
    catch_up()
    return results_of(run.experiment)


def equals_a_rebuild(run):
    restoring.bring_back(run.experiment, COMMAND_LINE)
    run.results()
    incremental = sums()
    rebuild(run.experiment)
    run.results()
    return incremental == approx(sums())


def test_what_reads_the_logs_is_refused_and_the_rest_works(folder):
    run = archived("per_request")
    experiment, before = run.experiment, sums()
    for refused in (
        lambda: experiment_rebuild(experiment=experiment, actor=COMMAND_LINE),
        lambda: exports.export(experiment, "events", "csv"),
        lambda: exports.export(experiment, "decisions", "csv"),
        lambda: log_of(experiment, None, timezone.now()),
    ):
        with pytest.raises(Conflict, match="in the archive"):
            refused()
    assert b"".join(exports.export(experiment, "exposures", "csv")).count(b"\n") == 11
    assert lookup(experiment, "u-5").logs_archived
    run.event("click", "u-5")
    run.alias("u-5", "u-6")
    run.edit(name="Renamed")
    exclude(run, unit="never-enrolled")
    assert run.results().buckets[0].clicks
    assert sums() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda run: run.edit(metrics=[*METRICS, metric("count", "list")]),
        lambda run: exclude(run, rule={"attribute": "bot", "op": "eq", "value": True}),
        lambda run: (
            exclude(run, unit="u-7"),
            catch_up(),
            exclusion_remove(exclusion=run.project.exclusions.get(), actor=COMMAND_LINE),
        ),
    ],
    ids=["metric", "rule", "counted again"],
)
def test_a_change_waits_for_the_logs_and_says_so(folder, change):
    run = archived()
    change(run)
    before = sums()
    shown = now_shown(run)
    assert (shown.error, sums()) == (WAITING, before)
    assert {one.metric for one in shown.comparisons} == {"ctr", "sum"}
    restoring.fetch_needed()
    assert now_shown(run).error == WAITING, "a finished experiment's logs come back only if asked"
    restoring.bring_back(run.experiment, COMMAND_LINE)
    run.results()
    assert sums() != before
    assert equals_a_rebuild(run)


def test_a_change_that_is_undone_stops_waiting(folder):
    run = archived()
    run.edit(metrics=[*METRICS, metric("count", "list")])
    assert now_shown(run).error == WAITING
    run.edit(metrics=METRICS)
    restoring.fetch_needed()
    assert run.results().comparisons


def test_an_experiment_that_goes_live_again_gets_its_logs_unasked(folder):
    run = archived()
    before = sums()
    Experiment.objects.update(state="running", stopped_at=None)
    rollout_start(experiment=run.experiment, spec=RolloutSpec(arm="b"), actor=COMMAND_LINE)
    rollout_undo(experiment=run.experiment, actor=COMMAND_LINE)
    assert now_shown(run).error == WAITING
    restoring.fetch_needed()
    assert run.results().comparisons
    assert sums() == approx(before)


def test_an_old_import_stays_a_while_and_can_be_added_to_later(folder):
    def load(text):
        spec = ImportSpec(experiment="log", arm="arm", click="click", bucket="all", time="at")
        table = Table(io.BytesIO(f"at,arm,click\n{text}".encode()))
        import_file(project=project, table=table, spec=spec, actor=COMMAND_LINE, progress=float)
        experiment = Experiment.objects.get(key="log")
        finish_phase(experiment.phase_id, float)
        return results_of(experiment).buckets[0].clicks

    project = Project.objects.create(key="other")
    assert load("2019-11-24 10:00,a,1\n2019-11-24 11:00,b,1\n") == 2
    catch_up()
    assert not retention.run()
    ImportedFile.objects.update(created_at=timezone.now() - timedelta(days=100))
    assert retention.run()["event"] == 2
    assert load("2019-11-25 10:00,a,1\n2019-11-25 11:00,b,0\n") == 3


@pytest.mark.parametrize("mode", ["sticky", "per_request"])
def test_erasure_reaches_the_archive_and_the_sums_and_keeps_no_trace(folder, mode):
    other = old_run("other", project=Project.objects.create(key="other"))
    other.event("click", "u-2")
    finish(other)
    run = archived(mode)
    mark_dirty(["u-3", "u-8"], phase_id=run.experiment.phase_id, since=run.zero)
    before, api = now_shown(run).buckets[0].units, Api(run.project)
    job = api("POST", "erasures", unit="u-3").json()["id"]
    job_run(job)
    done = api("GET", f"jobs/{job}").json()
    assert done["result"]["exposures"] == 3
    assert done["result"]["events"] > 10
    assert done["result"]["decisions"] == (0 if mode == "sticky" else 12)
    assert now_shown(run).buckets[0].units == before - 1
    assert sql.rows("SELECT units FROM touch") == [(["u-8"],)]
    assert "u-3" not in str([*Job.objects.values(), *Change.objects.values()])
    assert not Upload.objects.exists()
    assert len(list(folder.rglob("*.parquet"))) == LogFile.objects.count()
    assert equals_a_rebuild(run)
    for table in erasure.TABLES:
        assert not sql.rows(f"SELECT 1 FROM {table} WHERE unit IN ('u-2', 'u-3', 'u-4')"), table
    restoring.bring_back(other.experiment, COMMAND_LINE)
    assert sum("u-2" in row for row in logged()) == 1, "another project's u-2 is someone else"


def test_the_page_and_the_api_show_the_archive_and_bring_logs_back(folder):
    run = archived()
    api, admin = Api(run.project), client_of(member(run.project))
    address = f"/p/{run.project.key}/retention"
    state = api("GET", "archive").json()
    assert [(one["log"], one["rows"]) for one in state["archived"]] == [("event", 80)]
    assert state["experiments"] == [{"key": "test", "rows": 80, "changes_waiting": False}]
    assert Api(Project.objects.create(key="other"))("GET", "archive").json()["archived"] == []
    assert GONE in api("POST", "experiments/test/rebuild").text
    assert api("POST", "erasures", unit="").status_code == 400
    assert "Bring back" in admin.get(address).text
    admin.post(address, {"restore": "test"})
    job_run(api("POST", "experiments/test/restore-logs").json()["id"])
    assert Job.objects.get().result == {"decisions": 0, "events": 80}
    assert api("POST", "experiments/test/restore-logs").status_code == 409
    assert admin.post(address, {"unit": "u-5"}).status_code == 200
    assert admin.post(address, {"unit": "u-5", "sure": "on"}).status_code == 302
    job_run(Job.objects.first().pk)
    assert "exposures 1" in admin.get(address).text
