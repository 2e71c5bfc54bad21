"""What someone should know before acting on a verdict, which its sentence does not say."""

from experiments.measuring.shapes import Diversity, Results
from experiments.models import Experiment, Metric

NEARLY_ALL = 0.999


def cautions_of(experiment: Experiment, results: Results) -> list[tuple[str, str]]:
    """Each with the level of its notice."""
    breaches = dict.fromkeys(
        f"{one.variant} makes the guardrail {one.metric} worse."
        for one in results.comparisons
        if one.role == "guardrail" and one.verdict == "worse"
    )
    found = [(text, "error") for text in breaches]
    shown = [bucket.diversity for bucket in results.buckets if bucket.impressions]
    if shown and all(map(_all_unlike, shown)):
        found += [
            (
                f"{metric} cannot tell a narrow list from a varied one, because no item shown has "
                "a category. Add the categories under Items.",
                "warning",
            )
            for metric in experiment.metrics.all()
            if metric.kind in Metric.DIVERSITY_KINDS
        ]
    return found


def _all_unlike(diversity: Diversity) -> bool:
    """With neither a category nor a vector, each item is as far as can be from every other."""
    if (diversity.uncategorised or 0) < NEARLY_ALL:
        return False
    return diversity.ilad is None or abs(diversity.ilad - 1) < 1 - NEARLY_ALL
