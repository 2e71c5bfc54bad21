"""Results, and the jobs that look deeper."""

from django.shortcuts import get_object_or_404
from msgspec import Struct

from experiments import jobs
from experiments.api.endpoints import ONE, Call, endpoint
from experiments.api.problems import Missing
from experiments.api.views import JobView, job_view
from experiments.measuring.reading import moments_of, results_of, test_phase
from experiments.measuring.shapes import Moment, Results


class History(Struct):
    moments: list[Moment]


@endpoint("GET", f"{ONE}/results")
def results_get(call: Call, key: str) -> Results:
    """Read the test's stored results"""
    return results_of(call.experiment(key))


@endpoint("GET", f"{ONE}/rollout/results")
def rollout_results_get(call: Call, key: str) -> Results:
    """Compare moved with unmoved units in the rollout's latest stage"""
    experiment = call.experiment(key)
    if stage := experiment.phases.exclude(rollout=None).filter(share__gt=0).last():
        return results_of(experiment, stage)
    raise Missing("key", "This experiment has had no rollout.")


@endpoint("GET", f"{ONE}/history")
def history_get(call: Call, key: str) -> History:
    """Read weights, CTR and lift over time"""
    phase = test_phase(call.experiment(key))
    return History(moments_of(phase) if phase else [])


@endpoint("GET", "jobs/<int:id>")
def job_get(call: Call, id: int) -> JobView:
    """Read a job's progress and result"""
    return job_view(get_object_or_404(call.project.jobs, pk=id))


@endpoint("POST", "jobs/<int:id>/cancel")
def job_cancel(call: Call, id: int) -> JobView:
    """Cancel a job"""
    jobs.job_cancel(get_object_or_404(call.project.jobs, pk=id))
    return job_get(call, id)
