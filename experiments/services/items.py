"""The project's catalogue of items."""

from django.db import transaction
from django.utils import timezone

from experiments import sql
from experiments.access.audit import Actor, audit
from experiments.measuring.series import categories_changed, wake
from experiments.models import Experiment, Phase, Project
from experiments.notices import notify
from experiments.services.specs import ItemSpec
from experiments.services.upsert import CATEGORIES, describing, json_field, keys_of, upsert

_COLUMNS = {
    "title": ("title", "coalesce(r ->> 'title', '')"),
    "categories": ("categories", CATEGORIES),
    "features": ("features", json_field("features")),
}


@transaction.atomic
def items_update(*, project: Project, specs: list[ItemSpec], actor: Actor) -> tuple[int, int]:
    """Returns how many were added and how many were changed."""
    keys_of("items", specs)
    sql.lock(sql.Lock.ITEMS, project.pk)
    params = {"owner": project.pk, "now": timezone.now()}
    changed = upsert(
        "experiments_item", "project_id", _COLUMNS, {"updated_at": "%(now)s"}, specs, params
    )
    added = sum(is_new for _, is_new in changed)
    if changed:
        keys = [key for key, _ in changed]
        _revise_arms(project, keys)
        categorised = describing(specs)
        phases = Phase.objects.filter(experiment__project=project, experiment__archived_at=None)
        categories_changed(phases, categorised.intersection(keys))
        after = {"added": added, "changed": len(changed) - added, "keys": keys[:20]}
        audit(actor=actor, action="items.changed", project=project, after=after)
    return added, len(changed) - added


def _revise_arms(project: Project, keys: list[str]) -> None:
    """Arms take after their items, so policies must read them again."""
    using = project.experiments.filter(arms__key__in=keys).values("pk")
    for experiment in (
        Experiment.objects.filter(pk__in=using).order_by("pk").select_for_update(no_key=True)
    ):
        experiment.arms_revision += 1
        experiment.save(update_fields=["arms_revision"])
        experiment.arms.filter(key__in=keys).update(revision=experiment.arms_revision)
        notify("learnt", experiment.pk)
        wake(experiment.phases.all())
