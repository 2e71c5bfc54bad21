"""Tells a policy about the recalled items that it is about to learn from, which are not arms."""

from collections.abc import Iterable

from allocation import Policy
from experiments import catalogue
from experiments.measuring.attribution import Showing
from experiments.measuring.tallies import signed
from experiments.models import Bucket, Experiment


def introduce(
    experiment: Experiment,
    bucket: Bucket,
    policy: Policy,
    changes: Iterable[tuple[Showing | None, Showing | None]],
) -> None:
    if bucket.recall is None:
        return
    shown = {key for _, one in signed(changes) for key in ([one.arm] if one.arm else one.items)}
    if unknown := sorted(shown - policy.table.index.keys()):
        arms = catalogue.items_as_arms(experiment, unknown)
        for arm in arms if not policy.contextual else ():
            arm.features = None  # They would be published with every version, and never read.
        policy.note_arms(arms, keep=shown)
