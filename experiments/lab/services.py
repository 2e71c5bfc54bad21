"""Starting replays and simulations, and turning a replay's best settings into a draft."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import msgspec
from django.db import transaction

from allocation import PolicyError, check_policy
from allocation.lab import LabError, Log, ReplayReport, grid
from allocation.lab.simulation import check_size
from experiments.core.audit import Actor
from experiments.core.errors import Conflict, Refused
from experiments.core.jobs import job_start
from experiments.lab.options import DraftSpec, ExperimentReplay, FileReplay, SimulationSpec
from experiments.lab.sources import world_of
from experiments.logs.spans import require_logs
from experiments.models import Experiment, Job, Project
from experiments.services.experiments import clone_of, experiment_create
from experiments.services.uploads import checked_file

REPLAY, PART, SIMULATION = "replay", "replay-part", "simulation"
SUGGESTED = 3
# On the site, one simulation may hold a worker for a few minutes at most.
MAX_LESSONS, MAX_VISITORS = 500_000, 500_000_000


class Replayed(msgspec.Struct):
    """A replay job's result. `arms` are kept for a file, so that a draft can be made from it."""

    report: ReplayReport
    arms: list[dict[str, Any]]


@contextmanager
def refusing(field: str) -> Iterator[None]:
    try:
        yield
    except (LabError, PolicyError) as error:
        raise Refused(field, str(error)) from None


def replay_experiment(*, experiment: Experiment, spec: ExperimentReplay, actor: Actor) -> Job:
    if experiment.started_at is None and experiment.kind == Experiment.Kind.LIVE:
        raise Conflict("experiment", "This experiment has not started, so it has no log.")
    require_logs(experiment, "decision")
    params = _replay_params(spec, experiment.key)
    project = experiment.project
    return job_start(
        project=project, kind=REPLAY, params=params, experiment=experiment, user=actor.user
    )


def replay_file(*, project: Project, file: object, spec: FileReplay, actor: Actor) -> Job:
    upload = checked_file(file)
    name = upload.name or "the file"
    params, content = _replay_params(spec, name), (name, upload.read())
    return job_start(project=project, kind=REPLAY, params=params, user=actor.user, upload=content)


def _replay_params(spec: ExperimentReplay | FileReplay, source: str) -> dict[str, Any]:
    with refusing("policies"):
        grid(*spec.policies)
    return {"options": msgspec.to_builtins(spec), "source": source}


def simulation_start(*, project: Project, spec: SimulationSpec, actor: Actor) -> Job:
    if (spec.world is None) == (spec.experiment is None):
        raise Refused("world", "Give either rates or an experiment to draw them from.")
    if spec.world is None:
        if (experiment := project.experiments.filter(key=spec.experiment).first()) is None:
            raise Refused("experiment", f"There is no experiment {spec.experiment!r}.")
        with refusing("experiment"):
            spec.world = world_of(experiment)
    with refusing("world"):
        spec.world.table()
    with refusing("policies"):
        visitors = len(grid(*spec.policies)) * spec.runs * spec.rounds
    with refusing("rounds"):
        check_size(spec.world, spec.rounds, spec.runs, spec.batch, spec.seed)
    if visitors > MAX_VISITORS or visitors / spec.batch > MAX_LESSONS:
        raise Refused("runs", "That is too much work. Use fewer runs, or `manyarms simulate`.")
    params = {"options": msgspec.to_builtins(spec), "source": spec.experiment or "given rates"}
    return job_start(project=project, kind=SIMULATION, params=params, user=actor.user)


def arms_of(log: Log) -> list[dict[str, Any]]:
    return [{"key": arm.key, "categories": list(arm.categories)} for arm in log.arms]


def suggested(report: ReplayReport) -> list[str]:
    return report.frontier[:SUGGESTED]


@transaction.atomic
def draft_from(*, job: Job, spec: DraftSpec, actor: Actor) -> Experiment:
    """Make a draft with an equal bucket for each chosen policy and for the present one."""
    if job.kind != REPLAY or job.state != Job.State.DONE:
        raise Conflict("id", "A draft needs a finished replay.")
    replayed, source = msgspec.convert(job.result, Replayed), job.params["source"]
    spec = DraftSpec(key=spec.key or _free_key(job), policies=spec.policies)
    return draft_of(replayed, spec, job.project, job.experiment, source, actor)


def draft_of(
    replayed: Replayed,
    spec: DraftSpec,
    project: Project,
    experiment: Experiment | None,
    source: str,
    actor: Actor,
) -> Experiment:
    known = {outcome.policy: outcome.spec for outcome in replayed.report.policies}
    labels = list(dict.fromkeys(spec.policies or suggested(replayed.report)))
    if not labels or not known.keys() >= set(labels):
        raise Refused("policies", "Choose at least one of the policies that were replayed.")
    key, log = spec.key or "", replayed.report.log
    data: dict[str, Any] = {"key": key, "arms": replayed.arms}
    present = {"name": "fixed"}
    if experiment:
        data = clone_of(experiment, key) | {"local": False, "overrides": {}, "name": ""}
        present = _present_policy(experiment)
    elif log.depth > 1 or log.has_contexts or not all(_suits_sticky(known[p]) for p in labels):
        data["mode"] = "per_request"
    data["description"] = f"Settings chosen in the lab, on {source}."
    # A second bucket of the present policy would only take traffic from the others.
    labels = [label for label in labels if known[label] != present] or labels
    buckets = {"present": present} | {label[:100]: known[label] for label in labels}
    data["buckets"] = [{"key": name, "policy": policy} for name, policy in buckets.items()]
    return experiment_create(project=project, data=data, actor=actor)


def _present_policy(experiment: Experiment) -> dict[str, Any]:
    """What was rolled out, if anything was, and otherwise the baseline."""
    buckets = {bucket.key: bucket.policy for bucket in experiment.buckets.all()}
    rollout = experiment.phase.rollout if experiment.phase else None
    if rollout and rollout.arm:
        return {"name": "fixed", "weights": {rollout.arm: 1}}
    policy: dict[str, Any] = buckets[rollout.bucket] if rollout else next(iter(buckets.values()))
    return policy


def _suits_sticky(policy: dict[str, Any]) -> bool:
    try:
        check_policy(policy, mode="sticky")
    except PolicyError:
        return False
    return True


def _free_key(job: Job) -> str:
    stem = f"{job.experiment.key[:80]}-tuned" if job.experiment else "tuned"
    keys = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(key for key in keys if not job.project.experiments.filter(key=key).exists())
