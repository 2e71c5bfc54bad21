"""What people should hear of in a phase's results. Each is raised once, until it is withdrawn."""

from collections.abc import Iterator

from experiments.measuring.advice import guardrail_sentence
from experiments.measuring.crossings import CROSSED
from experiments.measuring.shapes import Results
from experiments.models import Alert, Experiment, Phase

Kind = Alert.Kind
WITHDRAWN = "withdrawn"


def raise_for(phase: Phase, results: Results) -> None:
    if phase.experiment.kind == Experiment.Kind.IMPORTED or phase.ended_at or results.recounting:
        return
    found: list[tuple[str, str, str]] = []
    settled = not (results.building or results.srm.alarm)
    if settled and not phase.rollout_id and not phase.experiment.archived_at:
        found += [(Kind.VERDICT, key, message) for key, message in _verdicts(phase, results)]
    for one in results.comparisons:
        if one.guardrail == "breached":
            key = f"{one.metric}:{one.bucket}:{one.variant}"
            found.append((Kind.GUARDRAIL, key, guardrail_sentence(one)))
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


def _verdicts(phase: Phase, results: Results) -> Iterator[tuple[str, str]]:
    """The alerts so far say what people believe. Each withdrawal lets the rest be raised again."""
    headline = results.headline
    prefix = f"{phase.pk}:{Kind.VERDICT}:"
    earlier = Alert.objects.filter(experiment_id=phase.experiment_id, key__startswith=prefix)
    told = [key.split(":")[2] for key in earlier.order_by("pk").values_list("key", flat=True)]
    withdrawals = told.count(WITHDRAWN)
    believed = next((one for one in reversed(told) if one in (*CROSSED, WITHDRAWN)), None)
    message = f"{headline.sentence} {headline.next_step}"
    if believed in CROSSED and believed != headline.verdict:
        withdrawals += 1
        yield f"{WITHDRAWN}:{withdrawals}", f"The earlier verdict is withdrawn. {message}"
    for one in results.comparisons if believed == headline.verdict == "better" else ():
        ours = one.role == "primary" and one.between == headline.between
        if ours and one.decided and (at := one.decided.withdrawn_at):
            about = f"The earlier verdict on {one.variant} is withdrawn."
            yield f"replaced:{one.bucket}:{one.variant}:{at.isoformat()}", f"{about} {message}"
    suffix = f":{withdrawals}" if withdrawals else ""
    if headline.verdict == "better" and headline.advice == "wait":
        # Apart from the verdict's own alert, which is then the go-ahead.
        yield f"better{suffix}:waiting", message
    elif results.ended and headline.verdict not in CROSSED:
        if headline.advice != "wait":
            yield f"ended{suffix}", message
    elif headline.verdict != "collecting":
        yield f"{headline.verdict}{suffix}", message
