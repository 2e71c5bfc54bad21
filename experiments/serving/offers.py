"""The candidates of one decision: the caller's, or those that its bucket recalls."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from allocation import Arm, Policy
from allocation.recall.channels import UserProfile
from allocation.recall.recaller import Limits
from experiments.catalogue.retriever import Retriever
from experiments.serving.snapshot import Arms, Served
from manyarms_sdk import wire

Candidates = Sequence[str | wire.Candidate]


class Offer(NamedTuple):
    """The candidates that may be served, as logged and as policies take them, and the new ones."""

    candidates: Candidates | None
    arms: Sequence[str | Arm] | None
    unknown: Sequence[wire.Candidate] = ()
    channels: Mapping[str, str] | None = None


def given(
    served: Served, request: wire.DecideRequest, policy: Policy | None, trusted: bool
) -> Offer:
    """The caller's candidates. Its `lists` never become arms: their keys have no end."""
    offer = _screened(request.candidates, served.arms, trusted)
    if (
        request.lists
        and served.reads_lists
        and (request.candidates is None or (policy and policy.info.reads_lists))
    ):
        listed = dict.fromkeys(chain(*request.lists.values()))
        offered = [*(request.candidates or ()), *listed]
        return _screened(offered, served.arms, trusted)._replace(unknown=offer.unknown)
    return offer


def recalled(
    retriever: Retriever,
    arms: Arms,
    request: wire.DecideRequest,
    profile: UserProfile,
    policy: Policy | None,
    trusted: bool,
) -> Offer:
    """The recalled candidates. They do not become arms, or other buckets would serve them."""
    lists = request.lists or {}
    vouched = set(chain(*lists.values())) if trusted else arms.live
    limits = Limits(time.time(), arms.withdrawn, vouched)
    channels = retriever.recaller.recall(profile, lists, limits, request.count)
    keys = list(channels)
    if policy is None:
        return Offer(keys, None, (), channels)
    live = policy.table.live
    if pins := [live.keys[place] for place in live.pins if live.keys[place] not in channels]:
        keys += _open(retriever, pins)
    described = retriever.arms(keys, policy.table.index if policy.contextual else None)
    return Offer(keys, described, (), channels)


def without_retired(offer: Offer, retriever: Retriever, arms: Arms) -> Offer:
    """What a bucket falls back on when its channels have nothing."""
    offered = list(arms.live) if offer.candidates is None else offer.candidates
    allowed = set(_open(retriever, [key_of(candidate) for candidate in offered]))
    kept = _screened([c for c in offered if key_of(c) in allowed], arms, trusted=True)
    return offer if len(allowed) == len(offered) else kept


def _open(retriever: Retriever, keys: list[str]) -> list[str]:
    pairs, now = zip(keys, retriever.recaller.opens(keys), strict=True), time.time()
    return [key for key, opens in pairs if opens <= now or math.isnan(opens)]


def _screened(candidates: Candidates | None, arms: Arms, trusted: bool) -> Offer:
    keys: Any = candidates
    with suppress(TypeError):  # Raised for a candidate that is more than a key.
        if keys is None or not set(keys).difference(arms.live):
            return Offer(candidates, keys)
    kept: list[str | wire.Candidate] = []
    described: list[str | Arm] = []
    unknown = []
    for c in candidates or ():
        key = key_of(c)
        if key not in arms.live:
            if not trusted or key in arms.withdrawn:
                continue
            unknown.append(wire.Candidate(c) if isinstance(c, str) else c)
        kept.append(c)
        if isinstance(c, str):
            described.append(c)
        else:
            described.append(Arm(key, c.categories or (), c.features, c.score, False, _expiry(c)))
    return Offer(kept, described, unknown)


def key_of(candidate: str | wire.Candidate) -> str:
    return candidate if isinstance(candidate, str) else candidate.key


def _expiry(candidate: str | wire.Candidate) -> float | None:
    if isinstance(candidate, str) or candidate.expires_at is None:
        return None
    return candidate.expires_at.timestamp()


def in_order(leader: str | None, offer: Offer, arms: Arms, count: int) -> list[str]:
    """The first `count` that have not expired: what a unit gets when no policy chooses."""
    candidates = offer.candidates
    offered: Iterable[str | wire.Candidate] = arms.live if candidates is None else candidates
    if leader is not None and (
        candidates is None or offer.channels or leader in map(key_of, candidates)
    ):
        offered = chain([leader], offered)
    now = time.time()
    keys: dict[str, None] = {}
    for candidate in offered:
        key = key_of(candidate)
        expires_at = _expiry(candidate) or arms.expiry.get(key)
        if expires_at is None or expires_at > now:
            keys[key] = None
            if len(keys) == count:
                break
    return list(keys)
