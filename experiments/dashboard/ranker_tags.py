"""Lets an experiment's other pages show its interleaving verdicts."""

from django import template

from experiments.models import Experiment
from experiments.results.preferences import headline_for, preferences_of
from experiments.results.ranker_shapes import Preference, Side

register = template.Library()
register.filter("preferences", preferences_of)
register.filter("headline", headline_for)


@register.filter
def has_rankers(experiment: Experiment) -> bool:
    return experiment.buckets.filter(policy__name__in=("model", "dueling", "interleave")).exists()


@register.filter
def sides(preference: Preference) -> tuple[Side, Side]:
    return preference.baseline, preference.variant
