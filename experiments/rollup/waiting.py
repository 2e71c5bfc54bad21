"""Which phases have work waiting, and which of them a round should do."""

from datetime import datetime

from allocation import learns
from experiments.core import sql
from experiments.models import Bucket, Series

# A roll-up has a fixed cost. Paid for hundreds of phases in every round, it would take a core from
# serving and hold up the bandits, so phases that feed no policy take turns.
TURNS_PER_ROUND = 5

# It skips from phase to phase through the index, so its cost does not grow with the backlog.
_TOUCHED = """
WITH RECURSIVE phases(id) AS (
    SELECT min(phase_id) FROM touch
    UNION ALL
    SELECT (SELECT min(phase_id) FROM touch WHERE phase_id > phases.id)
    FROM phases WHERE id IS NOT NULL)
SELECT phases.id, (SELECT bulk FROM touch WHERE phase_id = phases.id ORDER BY bulk DESC LIMIT 1)
FROM phases CROSS JOIN LATERAL (
    SELECT id FROM touch WHERE phase_id = phases.id AND (due IS NULL OR due <= %(now)s)
    ORDER BY bulk, id LIMIT 1) oldest
ORDER BY oldest.id"""


def waiting_phases(now: datetime, *, paced: bool = False) -> list[int]:
    """Those that have waited longest come first. If `paced`, some may be left for later rounds."""
    has_bulk: dict[int, bool] = dict(sql.rows(_TOUCHED, {"now": now}))
    touched = list(has_bulk)
    if paced and len(touched) > TURNS_PER_ROUND:
        buckets = Bucket.objects.filter(experiment__phases__in=touched)
        policies = buckets.values_list("experiment__phases", "policy")
        learning = {pk for pk, policy in policies if learns(policy)}
        turns = [pk for pk in touched if pk not in learning and not has_bulk[pk]]
        later = set(turns[TURNS_PER_ROUND:])
        touched = sorted(
            (pk for pk in touched if pk not in later), key=lambda pk: pk not in learning
        )
    closing = Series.objects.filter(next_close_at__lte=now).values_list("phase_id", flat=True)
    return list(dict.fromkeys(pk for pk in [*touched, *closing] if pk))
