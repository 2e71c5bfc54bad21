"""Retires a `best_arm` bucket's beaten arms, and brings back any that the data no longer beat."""

from django.db import transaction

from allocation import info_of
from experiments import stats
from experiments.learning.publishing import publish
from experiments.models import Bucket, Experiment, Phase, PolicyModel
from experiments.results.figures import MetricSums
from experiments.results.plans import design_of
from experiments.results.shapes import Comparison
from experiments.results.splits import Split


def changed_retirements(
    phase: Phase,
    buckets: list[Bucket],
    primary: MetricSums,
    splits: list[Split],
    comparisons: list[Comparison],
) -> list[tuple[Bucket, list[str]]]:
    """For each race whose retired arms have changed, all that are retired now."""
    found = []
    for bucket in buckets:
        split = next((split for split in splits if split.bucket == bucket.key), None)
        if not (split and info_of(bucket.policy).retires_arms and phase.epoch) or phase.ended_at:
            continue
        by_hand = bucket.policy.get("retired", [])
        models = PolicyModel.objects.filter(bucket=bucket)
        retired = models.values_list("retired", flat=True).first() or by_hand
        serving = split.chances[phase.epoch.pk]
        out = stats.retire(
            primary.groups(split, covariate=False),
            live=[
                place
                for place, key in enumerate(split.keys)
                if (serving[place] or key in retired) and key not in by_hand
            ],
            retired=[split.places[key] for key in retired if key in split.places],
            verdicts={
                split.places[one.variant]: one.verdict
                for one in comparisons
                if (one.role, one.bucket) == ("primary", bucket.key)
            },
            **design_of(phase, primary),
        )
        left = {key for place, key in enumerate(split.keys) if place not in out}
        ours = [one for one in comparisons if one.bucket == bucket.key and one.variant in left]
        if any(one.guardrail == "unproven" for one in ours):
            # Guardrails are judged against the control, so it keeps its traffic until they are.
            out = [place for place in out if place != 0]
        now = [*by_hand, *(split.keys[place] for place in out)]
        if set(now) != set(retired):
            found.append((bucket, now))
    return found


@transaction.atomic
def retire(phase: Phase, bucket: Bucket, arms: list[str]) -> None:
    experiment = Experiment.objects.select_for_update(no_key=True).get(pk=bucket.experiment_id)
    if experiment.phase_id == phase.pk:
        PolicyModel.objects.update_or_create(bucket=bucket, defaults={"retired": arms})
        publish(experiment)
