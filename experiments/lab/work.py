"""The lab's jobs. A grid is cut into parts that free workers take, each with the whole log."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from allocation.lab import Log, ReplayReport, Simulation, grid, replay, simulate
from allocation.lab.reports import report_of
from allocation.lab.settings import Spec
from experiments.core import jobs
from experiments.core.jobs import Cancelled, Progress
from experiments.lab.files import read_log
from experiments.lab.options import ExperimentReplay, FileReplay, ReplaySpec, SimulationSpec
from experiments.lab.services import PART, Replayed, arms_of
from experiments.lab.sources import log_of
from experiments.models import Job
from experiments.services.uploads import uploaded_table

MAX_PARTS, MIN_POLICIES_PER_PART = 4, 3


def run_simulation(job: Job, progress: Progress) -> Simulation:
    spec = msgspec.convert(job.params["options"], SimulationSpec)
    assert spec.world is not None
    sizes = {"rounds": spec.rounds, "runs": spec.runs, "batch": spec.batch, "seed": spec.seed}
    return simulate(spec.world, spec.policies, **sizes, progress=progress)


def run_replay(job: Job, progress: Progress) -> Replayed:
    """Replay a grid of policies, shared with whichever workers are free.

    Does the first part itself, then any that nobody has started, so it never waits in vain.
    """
    specs = grid(*_options(job).policies)
    count = max(min(MAX_PARTS, len(specs) // MIN_POLICIES_PER_PART), 1)
    shares = [specs[number::count] for number in range(count)]
    parts = [
        jobs.job_start(project=job.project, kind=PART, params={"of": job.pk, "policies": share})
        for share in shares[1:]
    ]
    reports: list[ReplayReport] = []
    helpers = Job.objects.filter(pk__in=[part.pk for part in parts])

    def report(own: float = 0.0) -> None:
        progress((len(reports) + own + helped()) / count)

    helped = _now_and_then(
        lambda: sum(helpers.filter(state=Job.State.RUNNING).values_list("progress", flat=True))
    )
    try:
        log = _log(job, lambda share: report())
        reports.append(_replay(job, log, shares[0], report))
        for part, share in reversed(list(zip(parts, shares[1:], strict=True))):
            reports.append(_outcome_of(part, report) or _replay(job, log, share, report))
    finally:
        helpers.delete()
    return Replayed(joined(specs, reports), [] if job.experiment else arms_of(log))


def joined(specs: list[Spec], reports: list[ReplayReport]) -> ReplayReport:
    """One report from those of a grid's parts."""
    outcomes = [outcome for done in reports for outcome in done.policies]
    outcomes.sort(key=lambda outcome: specs.index(outcome.spec))
    return report_of(reports[0].log, outcomes)


def pace_of(options: ReplaySpec) -> dict[str, Any]:
    return {"batch": options.batch, "delay_seconds": options.delay_seconds, "seed": options.seed}


def _outcome_of(part: Job, waiting: Callable[[], None]) -> ReplayReport | None:
    """The part's report once it is done. None if it never started, or its worker was lost."""
    found = Job.objects.filter(pk=part.pk)
    found.filter(state=Job.State.QUEUED).update(state=Job.State.CANCELLED)
    while found.filter(state=Job.State.RUNNING).exists():
        waiting()
        time.sleep(0.2)
    done = found.filter(state=Job.State.DONE).first()
    return msgspec.convert(done.result, ReplayReport) if done else None


def run_part(part: Job, progress: Progress) -> ReplayReport:
    job = Job.objects.filter(pk=part.params["of"], state=Job.State.RUNNING).first()
    if job is None:
        jobs.job_cancel(part)
        raise Cancelled
    return _replay(job, _log(job, lambda share: progress(0.0)), part.params["policies"], progress)


def _options(job: Job) -> ReplaySpec:
    given = job.params["options"]
    if job.experiment:
        return msgspec.convert(given, ExperimentReplay)
    return msgspec.convert(given, FileReplay)


def _log(job: Job, progress: Progress) -> Log:
    options = _options(job)
    if isinstance(options, FileReplay):
        return read_log(uploaded_table(job, options), options, progress)
    assert job.experiment is not None
    assert isinstance(options, ExperimentReplay)
    return log_of(job.experiment, options.bucket, job.created_at, lambda: progress(0.0))


def _replay(job: Job, log: Log, specs: list[Spec], progress: Progress) -> ReplayReport:
    return replay(log, specs, **pace_of(_options(job)), progress=progress)


def _now_and_then(read: Callable[[], float]) -> Callable[[], float]:
    """Cache `read` for half a second: progress comes too often to ask the database each time."""
    cached = lru_cache(maxsize=1)(lambda tick: read())
    return lambda: cached(int(2 * time.monotonic()))
