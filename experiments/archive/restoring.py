"""Brings an experiment's logs back from the archive."""

from collections import Counter
from collections.abc import Callable
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from experiments.archive import files, ownership
from experiments.archive.store import ArchiveError
from experiments.core.audit import SYSTEM, Actor, audit
from experiments.logs import spans
from experiments.models import Experiment
from experiments.models.archive import Hold, LogFile
from experiments.rollup import parking

HOLD = timedelta(days=30)


def bring_back(
    experiment: Experiment, actor: Actor, progress: Callable[[float], None] = lambda share: None
) -> Counter[str]:
    """Restore an experiment's logs, a file in each commit, and count the rows by log."""
    from experiments.archive import frames

    restored: Counter[str] = Counter()
    with files.our_turn(lambda: progress(0.0)):
        wanted = list(spans.missing(experiment.phases.all()))
        for file in wanted:
            files.require_kept(file)
        Hold.objects.update_or_create(
            experiment=experiment, defaults={"until": timezone.now() + HOLD}
        )
        for done, file in enumerate(wanted):
            frame = files.read(ownership.to_change(), file)
            with transaction.atomic():
                frames.insert(file.log, frame)
                LogFile.objects.filter(pk=file.pk).update(listed=False)
            restored[file.log] += file.rows
            progress((done + 1) / len(wanted))
    audit(actor=actor, action="experiment.logs_restored", experiment=experiment, after=restored)
    parking.release()
    return restored


def fetch_needed() -> None:
    """Restore, unasked, the logs that a live experiment or a new import is waiting for."""
    waiting, failures = parking.release(), []
    for span in spans.needed(timezone.now()) if waiting else []:
        if span.phase.pk in waiting and spans.logs_gone(span.phase):
            try:
                bring_back(span.phase.experiment, SYSTEM)
            except ArchiveError as error:
                failures.append(error)
    # Only now, so that one bad file does not hold up other experiments.
    if failures:
        raise failures[0]
