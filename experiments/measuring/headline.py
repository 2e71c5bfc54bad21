"""The verdict in one sentence, with what to do next."""

from collections.abc import Callable

from experiments import figures
from experiments.measuring.shapes import Comparison, Decided, Headline, Interval, Results
from experiments.measuring.splits import Split
from experiments.models import Experiment, Metric, Phase
from experiments.ranking.preferences import headline_for, preferences_of


def headline_of(phase: Phase, primary: Metric, splits: list[Split], results: Results) -> Headline:
    if primary.key in results.building:
        return Headline(
            sentence=f"{primary} is being computed from the stored events.",
            next_step="Wait a moment.",
        )
    if not any(bucket.units for bucket in results.buckets):
        return Headline()
    if not splits:
        return _nothing_to_compare(phase, results)
    split = splits[0]
    ours = [
        one
        for one in results.comparisons
        if (one.metric, one.between, one.bucket) == (primary.key, split.between, split.bucket)
    ]
    direction = -1 if primary.lower_is_better else 1
    better = [one for one in ours if one.verdict == "better"]
    open_ = [one for one in ours if one.verdict != "worse"]
    safe = [one for one in better if not _breached(results, one)]
    lead = max(safe or better or open_ or ours, key=lambda one: direction * (one.difference or 0))
    progress = min(one.progress or 0.0 for one in better or open_ or ours)
    shown = _figures_of(lead)
    headline = Headline(
        between=split.between, lift=shown.lift, lift_interval=shown.lift_interval, progress=progress
    )
    effect = _effect(shown, primary, results.confidence)
    racing = _still_racing(results, split)

    if results.srm.alarm:
        headline.verdict = "withheld"
        headline.sentence = (
            "No verdict can be given, because the groups' sizes do not fit the split."
        )
        headline.next_step = "Find where units are lost, fix that, and run the test again."
    elif racing is not None and len(racing) > 1 and len(split.keys) > 2:
        headline.sentence = f"{len(racing)} of {len(split.keys)} arms are still in the race."
        headline.next_step = "Keep it running until one is left."
    elif better:
        winner = next((one for one in better if [one.variant] == racing), lead)
        headline.verdict, headline.winner = "better", winner.variant
        effect = _effect(_figures_of(winner), primary, results.confidence)
        headline.sentence = f"{winner.variant} beats {lead.baseline} on {primary}{effect}."
        headline.next_step = _advice(phase, results, winner)
    elif not open_:
        headline.verdict, headline.winner = "worse", lead.baseline
        losers = lead.variant if len(ours) == 1 else f"Every variant, even {lead.variant},"
        headline.sentence = f"{losers} does worse than {lead.baseline} on {primary}{effect}."
        headline.next_step = f"Keep {lead.baseline}."
    elif all(one.verdict == "no_difference" for one in open_):
        headline.verdict = "no_difference"
        write, _, ends = _scale(shown, primary)
        possible = figures.span(ends, write)
        headline.sentence = (
            f"No clear difference from {lead.baseline} on {primary}: the effect of {lead.variant} "
            f"may be anywhere from {possible}."
        )
        final = phase.experiment.method == "fixed_horizon" or results.observational
        headline.next_step = "Choose on other grounds" + (
            "." if final else ", or run on to find a smaller effect."
        )
    else:
        headline.sentence, headline.next_step = _collecting(phase, primary, lead, results)
    if phase.ended_at:
        headline.next_step = "These results froze when the rollout moved on."
    elif results.observational and headline.verdict in ("better", "worse"):
        headline.next_step = "This data was not randomised. Confirm it in a live experiment."
    return headline


def _figures_of(one: Comparison) -> Comparison | Decided:
    """The present figures, unless they no longer bear out the verdict that was reached."""
    if one.decided is None:
        return one
    side = one.decided.difference or 0
    holds = one.interval and all(end * side > 0 for end in one.interval)
    return one if holds and one.verdict != "no_difference" else one.decided


def _effect(shown: Comparison | Decided, primary: Metric, confidence: float) -> str:
    if not shown.interval:
        return ""
    write, size, ends = _scale(shown, primary)
    return f": {write(size)} ({figures.share(confidence)} interval {figures.span(ends, write)})"


def _scale(
    shown: Comparison | Decided, primary: Metric
) -> tuple[Callable[[float | None], str], float | None, Interval | None]:
    """The lift where it has an interval, and otherwise the plain difference."""
    if shown.lift_interval:
        return figures.lift, shown.lift, shown.lift_interval
    return figures.points if primary.is_rate else figures.number, shown.difference, shown.interval


def _still_racing(results: Results, split: Split) -> list[str] | None:
    """The arms that a `best_arm` policy has not retired."""
    for bucket in results.buckets:
        if bucket.key == split.bucket and bucket.policy == "best_arm":
            return [
                arm.key
                for arm in bucket.arms
                if arm.key in split.keys and arm.weight and not arm.retired
            ]
    return None


def _breached(results: Results, group: Comparison) -> str | None:
    """A guardrail that this variant makes worse."""
    for one in results.comparisons:
        same = (one.bucket, one.variant) == (group.bucket, group.variant)
        if same and one.role == "guardrail" and one.verdict == "worse":
            return one.metric
    return None


def _advice(phase: Phase, results: Results, winner: Comparison) -> str:
    if guardrail := _breached(results, winner):
        return f"Hold back: it makes the guardrail {guardrail} worse."
    if phase.experiment.kind == Experiment.Kind.HOLDOUT:
        return "Together, the experiments and rollouts are paying off."
    if phase.experiment.kind == Experiment.Kind.IMPORTED:
        return f"Ship {winner.variant}."
    return f"Roll out {winner.variant}."


def _collecting(
    phase: Phase, primary: Metric, lead: Comparison, results: Results
) -> tuple[str, str]:
    if phase.experiment.kind == Experiment.Kind.IMPORTED:
        return (
            "There is too little data for a verdict.",
            "Each group needs 30 units and some events.",
        )
    if not lead.baseline_units + lead.variant_units and results.pending_units:
        window = figures.duration(primary.window_seconds)
        return (
            f"Too early to tell: each unit counts once its window of {window} has closed.",
            "Keep it running.",
        )
    if phase.experiment.method == "fixed_horizon":
        return "This test gives no verdict before its planned end.", "Keep it running."
    if phase.experiment.state == Experiment.State.STOPPED and not results.pending_units:
        return f"It was stopped before {primary} showed a clear winner.", "Clone it to try again."
    return f"Too early to tell on {primary}.", "Keep it running. You can look as often as you like."


def _nothing_to_compare(phase: Phase, results: Results) -> Headline:
    if phase.rollout_id:
        return Headline(
            sentence="Everyone is served alike, so there is nothing to compare.", next_step=""
        )
    if interleaved := preferences_of(phase.experiment):
        return headline_for(interleaved[0])
    bucket = results.buckets[0]
    rate = f"CTR is {figures.percent(bucket.ctr)}. " if bucket.ctr is not None else ""
    return Headline(
        sentence=f"{rate}With one bucket there is nothing to compare it with.",
        next_step="For a verdict, add a baseline bucket beside it.",
    )
