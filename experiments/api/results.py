"""Results, and the jobs that look deeper."""

from django.shortcuts import get_object_or_404
from msgspec import Struct

from experiments.api.endpoints import ONE, ApiCall, endpoint
from experiments.api.problems import NotFound
from experiments.api.shapes import JobView, job_view
from experiments.core import jobs
from experiments.models import Experiment, Phase
from experiments.results.reading import moments_of, phase_of_test, results_of
from experiments.results.shapes import Moment, Results
from experiments.services.specs import Run


class History(Struct):
    moments: list[Moment]


def _test(experiment: Experiment, query: Run) -> Phase | None:
    if query.run and query.run > experiment.run:
        raise NotFound("run", f"There is no run {query.run}. The present one is {experiment.run}.")
    return phase_of_test(experiment, query.run)


@endpoint("GET", f"{ONE}/results")
def results_get(call: ApiCall, key: str, query: Run) -> Results:
    """Read the test's stored results"""
    experiment = call.experiment(key)
    return results_of(experiment, _test(experiment, query) if query.run else None)


@endpoint("GET", f"{ONE}/rollout/results")
def rollout_results_get(call: ApiCall, key: str, query: Run) -> Results:
    """Compare moved with unmoved units in the rollout's latest stage"""
    experiment = call.experiment(key)
    if stage := experiment.run_phases(query.run).exclude(rollout=None).filter(share__gt=0).last():
        return results_of(experiment, stage)
    raise NotFound("key", "This experiment has had no rollout.")


@endpoint("GET", f"{ONE}/history")
def history_get(call: ApiCall, key: str, query: Run) -> History:
    """Read weights, CTR and lift over time"""
    phase = _test(call.experiment(key), query)
    return History(moments_of(phase) if phase else [])


@endpoint("GET", "jobs/<int:id>")
def job_get(call: ApiCall, id: int) -> JobView:
    """Read a job's progress and result"""
    return job_view(get_object_or_404(call.project.jobs, pk=id))


@endpoint("POST", "jobs/<int:id>/cancel")
def job_cancel(call: ApiCall, id: int) -> JobView:
    """Cancel a job"""
    jobs.job_cancel(get_object_or_404(call.project.jobs, pk=id))
    return job_get(call, id)
