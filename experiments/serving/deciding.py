"""One per-request decision: the unit's bucket picks a slate, which is logged before it is sent."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from msgspec import Raw

from allocation import Arm, Choice, PolicyError
from allocation.types import Visit
from experiments import decision_ids
from experiments.serving.adopting import adopt
from experiments.serving.decision_log import Decision, Reader, read_histories, write_decisions
from experiments.serving.enrolling import Answer
from experiments.serving.http import Refusal, encode
from experiments.serving.lanes import Lane
from experiments.serving.snapshot import Arms, Served
from manyarms_sdk import wire

Candidates = list[str | wire.Candidate]

_ROW_BYTES = 200


class Decisions:
    def __init__(self) -> None:
        self.log = Lane(write_decisions)
        self.histories = Lane(read_histories)
        self.adoptions = Lane(adopt)
        self.lanes = (self.log, self.histories, self.adoptions)

    async def decide(
        self, served: Served, request: wire.DecideRequest, answer: Answer, *, trusted: bool
    ) -> wire.Decision:
        """Only a `trusted` caller may offer a candidate that is not yet an arm."""
        assignment, logged_bucket = answer
        arms = served.arms
        model = served.models.get(assignment.bucket or "")
        offered, lists = request.candidates, request.lists or {}
        if lists and (model is None or model.policy.reads_lists):
            offered = [*(offered or ()), *dict.fromkeys(chain(*lists.values()))]
        candidates, described, unknown = _screened(offered, arms, trusted)
        # An override or a rollout can name one arm, which then leads the slate.
        leader = assignment.arm if assignment.reason in ("override", "rollout") else None
        if logged_bucket is None or assignment.bucket is None:
            keys = _in_order(leader, candidates, arms, request.count)
            slots = [wire.Slot(key, arms.live.get(key)) for key in keys]
            return wire.Decision(False, assignment.reason, assignment.bucket, None, slots)
        if unknown:
            await self.adoptions.submit((served.id, list(unknown)), _ROW_BYTES * len(unknown))

        context: Any = request.context
        sources: Sequence[str | None] | None = None
        model = None if leader else model
        if model is None:
            keys = _in_order(leader, candidates, arms, request.count)
            choices, now = [Choice(key, 1.0) for key in keys], time.time()
        else:
            seen = None
            if model.policy.needs_history:
                where = (served.project_id, served.id, served.phase_ids, served.click_events)
                seen = await self.histories.submit(Reader(request.unit, *where))
            now = time.time()
            if lists and model.policy.reads_lists:
                kept = set(map(_key, candidates or ()))
                lists = {name: [k for k in keys if k in kept] for name, keys in lists.items()}
            visit = Visit(request.unit, lists, request.vector, request.recent or ())
            try:
                slate = model.policy.slate(request.count, described, context, seen, now, visit)
            except PolicyError as error:
                raise Refusal(400, error.field, error.message) from None
            choices, sources = slate.choices, slate.sources
            context = context if slate.context is None else slate.context

        decision_id = None
        if choices:
            decision_id = decision_ids.new(now, served.id)
            row = Decision(
                decision_id,
                served.phase_id,
                now,
                model.version if model else None,
                request.unit,
                logged_bucket,
                [choice.arm for choice in choices],
                [choice.probability for choice in choices],
                None if candidates is None else Raw(encode(candidates)),
                None if context is None else Raw(encode(context)),
                sources,
            )
            size = _ROW_BYTES * len(choices) + len(row.candidates or b"") + len(row.context or b"")
            await self.log.submit(row, size)
        slots = [
            wire.Slot(key, arms.live.get(key), probability, source)
            for (key, probability), source in zip_longest(choices, sources or ())
        ]
        return wire.Decision(
            assignment.enrolled, assignment.reason, assignment.bucket, decision_id, slots
        )


class _Offer(NamedTuple):
    """The candidates that may be served, as sent and as policies take them, and the new ones."""

    candidates: Candidates | None
    arms: Sequence[str | Arm] | None
    unknown: Sequence[wire.Candidate] = ()


def _screened(candidates: Candidates | None, arms: Arms, trusted: bool) -> _Offer:
    keys: Any = candidates
    with suppress(TypeError):  # Raised for a candidate that is more than a key.
        if keys is None or not set(keys).difference(arms.live):
            return _Offer(candidates, keys)
    kept: Candidates = []
    described: list[str | Arm] = []
    unknown = []
    for c in candidates or ():
        key = _key(c)
        if key not in arms.live:
            if not trusted or key in arms.withdrawn:
                continue
            unknown.append(wire.Candidate(c) if isinstance(c, str) else c)
        kept.append(c)
        if isinstance(c, str):
            described.append(c)
        else:
            described.append(Arm(key, c.categories or (), c.features, c.score, False, _expiry(c)))
    return _Offer(kept, described, unknown)


def _key(candidate: str | wire.Candidate) -> str:
    return candidate if isinstance(candidate, str) else candidate.key


def _expiry(candidate: str | wire.Candidate) -> float | None:
    if isinstance(candidate, str) or candidate.expires_at is None:
        return None
    return candidate.expires_at.timestamp()


def _in_order(
    leader: str | None, candidates: Candidates | None, arms: Arms, count: int
) -> list[str]:
    """The first `count` that have not expired: what a unit gets when no policy chooses."""
    offered: Iterable[str | wire.Candidate] = arms.live if candidates is None else candidates
    if leader is not None and (candidates is None or leader in map(_key, candidates)):
        offered = chain([leader], offered)
    now = time.time()
    keys: dict[str, None] = {}
    for candidate in offered:
        key = _key(candidate)
        expires_at = _expiry(candidate) or arms.expiry.get(key)
        if expires_at is None or expires_at > now:
            keys[key] = None
            if len(keys) == count:
                break
    return list(keys)
