"""An interleaving's stored verdict, and the words for it."""

import msgspec

from allocation import names_where, settings_of
from experiments.models import Bucket, Experiment
from experiments.models.rankers import Interleaving
from experiments.results.ranker_shapes import Preference, Side
from experiments.results.shapes import Headline

_CONFIRM = "To learn how much it would add, run an A/B test."
_WORDS = {
    "better": ("Users prefer {b} to {a}.", _CONFIRM),
    "worse": ("Users prefer {a} to {b}.", "Keep {a}."),
    "no_difference": ("No clear preference between {a} and {b}.", "Choose on other grounds."),
    "collecting": ("Too early to tell {b} from {a}.", "Keep it running."),
}


def preferences_of(experiment: Experiment) -> list[Preference]:
    buckets = experiment.buckets.filter(policy__name__in=names_where(lambda info: info.reads_lists))
    return [preference_of(one) for one in buckets]


def preference_of(bucket: Bucket) -> Preference:
    settings, metric = settings_of(bucket.policy), bucket.experiment.metrics.all()[0]
    names = [settings["baseline"], settings["variant"]]
    stored = Interleaving.objects.filter(bucket=bucket).first()
    if stored and stored.question[:2] == names:
        return msgspec.convert(stored.data, Preference)
    baseline, variant = map(Side, names)
    return Preference(bucket=bucket.key, metric=metric.key, baseline=baseline, variant=variant)


def headline_for(found: Preference) -> Headline:
    """It names no winner, since a list is the caller's own and cannot be rolled out from here."""
    sentence, next_step = _WORDS[found.verdict]
    if not found.units:
        next_step = "Send both to decide as lists. A slate counts once its window has closed."
    names = {"a": found.baseline.name, "b": found.variant.name}
    return Headline(
        verdict=found.verdict,
        sentence=sentence.format(**names),
        next_step=next_step.format(**names),
        advice="wait" if found.verdict == "collecting" else "none",
        progress=found.progress,
    )
