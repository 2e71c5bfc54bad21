"""What people should hear of in a phase's results. Each is raised once."""

from experiments import figures
from experiments.measuring.shapes import Results
from experiments.models import Alert, Experiment, Phase

Kind = Alert.Kind


def raise_for(phase: Phase, results: Results) -> None:
    if phase.experiment.kind == Experiment.Kind.IMPORTED or phase.ended_at:
        return
    found: list[tuple[str, str, str]] = []
    headline = results.headline
    if headline.verdict in ("better", "worse", "no_difference") and not phase.rollout_id:
        found.append((Kind.VERDICT, headline.verdict, f"{headline.sentence} {headline.next_step}"))
    for one in results.comparisons:
        if one.role == "guardrail" and one.verdict == "worse":
            change = f" ({figures.lift(one.lift)})" if one.lift is not None else ""
            message = f"{one.variant} makes the guardrail {one.metric} worse{change}."
            found.append((Kind.GUARDRAIL, f"{one.metric}:{one.bucket}:{one.variant}", message))
    for check in results.health:
        if check.level == "alarm":
            found.append((Kind.HEALTH, check.key, f"{check.message} {check.cause}"))
    Alert.objects.bulk_create(
        [
            Alert(
                experiment_id=phase.experiment_id,
                kind=kind,
                key=f"{phase.pk}:{kind}:{key}",
                message=message,
            )
            for kind, key, message in found
        ],
        ignore_conflicts=True,
    )
