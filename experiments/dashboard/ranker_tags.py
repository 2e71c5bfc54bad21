"""Lets an experiment's other pages show its interleaving verdicts."""

from django import template

from allocation import names_where
from experiments.models import Experiment
from experiments.results.preferences import headline_for, preferences_of
from experiments.results.ranker_shapes import Preference, Side

register = template.Library()
register.filter("preferences", preferences_of)
register.filter("headline", headline_for)


@register.filter
def has_rankers(experiment: Experiment) -> bool:
    rankers = names_where(lambda info: info.trained or info.interleaves)
    return experiment.buckets.filter(policy__name__in=rankers).exists()


@register.filter
def sides(preference: Preference) -> tuple[Side, Side]:
    return preference.baseline, preference.variant
