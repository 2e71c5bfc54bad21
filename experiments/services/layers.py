"""Experiments in one layer take slices of it that do not overlap, so they share no unit."""

from experiments.core.errors import Conflict
from experiments.models import Experiment, Project
from experiments.services.specs import LayerSpec

ROUNDING = 1e-9


def place(experiment: Experiment, layer: LayerSpec | None) -> None:
    """Give the experiment the first free slice that is wide enough."""
    if layer is None:
        experiment.layer, experiment.layer_start, experiment.layer_share = "", 0.0, 1.0
        return
    if (layer.name, layer.share) == (experiment.layer, experiment.layer_share):
        return
    Project.objects.select_for_update(no_key=True).get(pk=experiment.project_id)
    others = Experiment.objects.filter(project_id=experiment.project_id, layer=layer.name)
    others = others.exclude(state="stopped").exclude(pk=experiment.pk)
    start, widest = 0.0, 0.0
    taken = others.order_by("layer_start").values_list("layer_start", "layer_share")
    for low, share in [*taken, (1.0, 0.0)]:
        if low - start >= layer.share - ROUNDING:
            experiment.layer, experiment.layer_start = layer.name, start
            experiment.layer_share = min(layer.share, low - start)
            return
        start, widest = max(start, low + share), max(widest, low - start)
    raise Conflict("layer.share", f"The layer's widest free slice is {widest:.4g}.")
