"""The edits that would corrupt the results of an experiment that has started."""

from typing import Any

from experiments.models import Experiment
from experiments.services.errors import Conflict
from experiments.services.specs import ExperimentSpec

_PLAN = "Verdicts are valid only if the test is planned before its data is seen."
FROZEN = {
    "mode": "Units were enrolled under this mode.",
    "local": "SDKs would disagree with the stored assignments.",
    "layer": "Its units could then be in two experiments of one layer.",
    **dict.fromkeys(("method", "min_effect", "confidence", "planned_units", "cuped"), _PLAN),
}
_LOCAL = "SDKs assign a local experiment from its split and targeting alone."
# All that an import or a holdout lets anyone change.
DESCRIPTIVE = {"key", "name", "description", "notes", "metrics"}


def check(experiment: Experiment, old: dict[str, Any], new: dict[str, Any]) -> None:
    changed = {name for name in new if old[name] != new[name]}
    frozen = FROZEN | (dict.fromkeys(("buckets", "targeting"), _LOCAL) if old["local"] else {})
    if experiment.kind != Experiment.Kind.LIVE:
        frozen = dict.fromkeys(new.keys() - DESCRIPTIVE, "It describes how the data came about.")
    for name in sorted(changed & frozen.keys()):
        raise _frozen(name, frozen[name])
    if old["local"] and new["traffic"] < old["traffic"]:
        raise Conflict(
            "traffic", "A local experiment's traffic may only rise, or units would leave."
        )
    keys = [[bucket["key"] for bucket in side["buckets"]] for side in (old, new)]
    if keys[0] != keys[1][: len(keys[0])]:
        message = "Buckets with units cannot be removed, renamed or reordered. Set a share to 0."
        raise Conflict("buckets", message)
    if old["metrics"][0] | {"name": ""} != new["metrics"][0] | {"name": ""}:
        raise Conflict("metrics[0]", f"The primary metric cannot change after the start. {_PLAN}")


def check_mode(experiment: Experiment, spec: ExperimentSpec) -> None:
    """Before the rest, whose meaning depends on these."""
    for name in ("mode", "local"):
        if getattr(spec, name) != getattr(experiment, name):
            raise _frozen(name, FROZEN[name])


def check_arms(experiment: Experiment, keys: list[str]) -> None:
    """A sticky experiment's arms must all stay. Per request, those left out are left alone."""
    if not experiment.sticky:
        return
    stored = list(experiment.arms.values_list("key", flat=True))
    if missing := sorted(set(stored) - set(keys)):
        message = f"The arm {missing[0]!r} cannot be removed after the start. Withdraw it instead."
        raise Conflict("arms", message)
    if stored[0] != keys[0]:
        raise _frozen("arms[0]", "The first arm is the control.")


def _frozen(field: str, reason: str) -> Conflict:
    return Conflict(field, f"This cannot change after the start. {reason} Clone it instead.")
