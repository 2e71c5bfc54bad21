"""Metric definitions: their defaults, their checks, and those saved for reuse."""

from typing import Any

import msgspec
from django.db import transaction

from experiments.core.audit import Actor, audit
from experiments.core.errors import Refused, require_distinct
from experiments.logs.definition import Filter
from experiments.models import Experiment, Metric, MetricDefinition, Project, SavedMetric
from experiments.services.specs import MetricFields, MetricSpec
from manyarms_sdk.limits import MAX_VALUE

Kind = Metric.Kind
DAY = 86400
MARGIN = 0.1
FIELDS = MetricFields.__struct_fields__
DEFAULT = MetricSpec(key="ctr", kind="ctr", event="click")
# The kinds that each optional field means something for.
_AMOUNTS = (Kind.COUNT, Kind.SUM, Kind.RATIO)
APPLIES = {
    "event": (Kind.CTR, Kind.CONVERSION, Kind.COUNT, Kind.SUM, Kind.QUANTILE, Kind.RETENTION),
    "weights": (Kind.COUNT, Kind.SUM),
    "numerator": (Kind.RATIO,),
    "denominator": (Kind.RATIO,),
    "quantile": (Kind.QUANTILE,),
    "cap": _AMOUNTS,
    "cap_percentile": _AMOUNTS,
    "impression_event": (Kind.CTR, Kind.CONVERSION, *_AMOUNTS, *Metric.DIVERSITY_KINDS),
}


def fields_of(metric: MetricDefinition) -> dict[str, Any]:
    return {name: getattr(metric, name) for name in FIELDS}


def checked(spec: MetricFields, path: str, *, sticky: bool = True) -> dict[str, Any]:
    """The definition's fields, with defaults filled in."""
    for name in ("key", "kind"):
        if getattr(spec, name) is None:
            raise Refused(path + name, "It is required.")
    fields: dict[str, Any] = {name: msgspec.to_builtins(getattr(spec, name)) for name in FIELDS}
    kind: str = fields["kind"]
    for name, kinds in APPLIES.items():
        if fields[name] and kind not in kinds:
            raise Refused(path + name, f"A {kind} metric has no use for this.")
    if kind == Kind.CTR:
        fields["event"] = spec.event or "click"
    for name in ("event", "numerator", "denominator"):
        if kind in APPLIES[name] and not fields[name] and not spec.weights:
            raise Refused(path + name, f"A {kind} metric needs the name of an event here.")
    for first, second in (("event", "weights"), ("cap", "cap_percentile")):
        if fields[first] and fields[second]:
            raise Refused(path + second, f"Give {first} or {second}, not both.")
    if kind == Kind.QUANTILE:
        fields["quantile"] = spec.quantile or 0.5
    retention = kind == Kind.RETENTION
    window = spec.window_seconds or (2 * DAY if retention else DAY if sticky else 600)
    usual_start = max(window - DAY, window // 2) if retention else 0
    start = usual_start if spec.start_seconds is None else spec.start_seconds
    if start >= window:
        raise Refused(path + "start_seconds", "It must be less than window_seconds.")
    for index, condition in enumerate(spec.filters):
        _check_filter(condition, f"{path}filters[{index}]")
    return fields | {
        "window_seconds": window,
        "start_seconds": start,
        "margin": spec.margin or MARGIN,
    }


def _check_filter(condition: Filter, path: str) -> None:
    op, value = condition.op, condition.value
    if op in ("gt", "gte", "lt", "lte"):
        fits = (
            isinstance(value, int | float) and type(value) is not bool and abs(value) <= MAX_VALUE
        )
        wanted = "a number"
    elif op in ("in", "not_in"):
        fits, wanted = isinstance(value, list) and 0 < len(value) <= 1000, "1 to 1,000 values"
    elif op == "exists":
        fits, wanted = value is None, "no value"
    else:
        fits, wanted = value is not None and not isinstance(value, list), "one value"
    if not fits:
        raise Refused(f"{path}.value", f'"{op}" takes {wanted}.')


def resolve(experiment: Experiment, specs: list[MetricSpec]) -> list[dict[str, Any]]:
    """An experiment's metrics as they will be stored. The first is the primary one."""
    resolved = []
    for index, spec in enumerate(specs):
        path = f"metrics[{index}]."
        if spec.saved:
            fields = _copy_of_saved(experiment, spec, path)
        else:
            fields = checked(spec, path, sticky=experiment.sticky)
        if spec.role and (spec.role == "primary") != (index == 0):
            raise Refused(path + "role", "The first metric, and only that one, is the primary.")
        needs_lists = fields["kind"] in Metric.DIVERSITY_KINDS and experiment.sticky
        if needs_lists and not fields["impression_event"]:
            message = "In sticky mode, name the event whose `items` say what was shown."
            raise Refused(path + "impression_event", message)
        resolved.append(fields | {"role": spec.role or ("secondary" if index else "primary")})
    require_distinct("metrics", [fields["key"] for fields in resolved])
    return resolved


def _copy_of_saved(experiment: Experiment, spec: MetricSpec, path: str) -> dict[str, Any]:
    saved = SavedMetric.objects.filter(project_id=experiment.project_id, key=spec.saved).first()
    if saved is None:
        raise Refused(path + "saved", f"There is no saved metric {spec.saved!r}.")
    if spec != MetricSpec(saved=spec.saved, role=spec.role, key=spec.key, margin=spec.margin):
        raise Refused(path + "saved", "With a saved metric, give only its role, key and margin.")
    return fields_of(saved) | {"key": spec.key or saved.key, "margin": spec.margin or saved.margin}


def store(experiment: Experiment, resolved: list[dict[str, Any]]) -> None:
    # Series know their metric by key, so rewriting the rows in order loses nothing.
    experiment.metrics.all().delete()
    Metric.objects.bulk_create(Metric(experiment=experiment, **fields) for fields in resolved)


@transaction.atomic
def metric_save(*, project: Project, spec: MetricFields, actor: Actor) -> SavedMetric:
    fields = checked(spec, "")
    old = project.metrics.filter(key=spec.key).first()
    metric, _ = SavedMetric.objects.update_or_create(project=project, key=spec.key, defaults=fields)
    before = old and fields_of(old)
    audit(
        actor=actor,
        action="metric.saved",
        project=project,
        target=metric.key,
        before=before,
        after=fields,
    )
    return metric


@transaction.atomic
def metric_delete(*, metric: SavedMetric, actor: Actor) -> None:
    before = fields_of(metric)
    audit(
        actor=actor,
        action="metric.deleted",
        project=metric.project,
        target=metric.key,
        before=before,
    )
    metric.delete()
