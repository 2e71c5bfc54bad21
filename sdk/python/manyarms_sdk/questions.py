"""Each question as a request, a way to read its reply, and an answer for when none comes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar
from uuid import UUID

from msgspec import Raw, json

from manyarms_sdk.engine import Engine
from manyarms_sdk.hashing import normalise_unit
from manyarms_sdk.limits import MAX_RECENT
from manyarms_sdk.remote import Call
from manyarms_sdk.targeting import Attributes
from manyarms_sdk.transport import encode, warn
from manyarms_sdk.wire import Assignment, AssignmentsReply, Candidate, Decision, Slot

T = TypeVar("T")

Unit = str | int | UUID
Candidates = Iterable[Unit | Candidate | Mapping[str, Any]]
Lists = Mapping[str, Iterable[Unit]]
Context = Mapping[str, Any] | Sequence[float]


def unavailable(default: str | None) -> Assignment:
    return Assignment(False, "unavailable", arm=default)


def assign(
    engine: Engine,
    experiment: str,
    unit: Unit,
    attributes: Attributes | None,
    default: str | None,
    enrol: bool,
) -> Call[Assignment]:
    try:
        engine.start()
        name = _unit(unit)
        if enrol and (local := engine.local.get(experiment)):
            return _known(local.assign(name, attributes))
        traits = encode(attributes or None)
        if cached := engine.cache.fresh(name, experiment, traits):
            return _known(cached)

        def read(body: bytes) -> Assignment:
            answer = json.decode(body, type=Assignment)
            if enrol:
                engine.cache.keep(name, traits, {experiment: answer})
            return answer

        body = {"experiment": experiment, "unit": name, "attributes": Raw(traits), "enrol": enrol}
        return Call(
            engine.remote.ask("assign", encode(body), read),
            lambda: engine.cache.last_known(name, traits).get(experiment) or unavailable(default),
        )
    except Exception as error:
        return _invalid(engine, error, unavailable(default))


def assignments(
    engine: Engine,
    unit: Unit,
    attributes: Attributes | None,
    experiments: Iterable[str] | None,
    enrol: bool,
) -> Call[dict[str, Assignment]]:
    try:
        engine.start()
        name, traits = _unit(unit), encode(attributes or None)
        local = dict(engine.local) if enrol else {}
        asked = None if experiments is None else _listed("experiments", experiments)
        known = {key: local[key].assign(name, attributes) for key in asked or () if key in local}
        for key in asked or ():
            if key not in known and (cached := engine.cache.fresh(name, key, traits)):
                known[key] = cached
        missing = None if asked is None else [key for key in asked if key not in known]
        if missing == []:
            return _known(known)

        def read(body: bytes) -> dict[str, Assignment]:
            answers = json.decode(body, type=AssignmentsReply).assignments
            if enrol:
                engine.cache.keep(name, traits, answers)
            return known | answers

        def otherwise() -> dict[str, Assignment]:
            last = engine.cache.last_known(name, traits)
            if missing is not None:
                return known | {key: last[key] for key in missing if key in last}
            return last | {
                key: assign(engine, key, name, attributes, None, enrol).otherwise() for key in local
            }

        body = {"unit": name, "attributes": Raw(traits), "experiments": missing, "enrol": enrol}
        return Call(engine.remote.ask("assignments", encode(body), read), otherwise)
    except Exception as error:
        return _invalid(engine, error, {})


def decide(
    engine: Engine,
    experiment: str,
    unit: Unit,
    attributes: Attributes | None,
    context: Context | None,
    candidates: Candidates | None,
    count: int,
    default: Sequence[str] | None,
    lists: Lists | None,
    vector: Iterable[float] | None,
    recent: Iterable[Unit] | None,
) -> Call[Decision]:
    arms: list[Slot] = []
    fallback = Decision(False, "unavailable", arms=arms)
    try:
        listed = None if candidates is None else _listed("candidates", candidates)
        named = {name: _listed(f"lists.{name}", keys) for name, keys in (lists or {}).items()}
        offered: Sequence[object] = listed or next(iter(named.values()), [])
        shown = offered if default is None else _listed("default", default)
        arms += [Slot(_key(candidate)) for candidate in shown[:count]]
        engine.start()
        body: dict[str, object] = {
            "experiment": experiment,
            "unit": _unit(unit),
            "attributes": attributes,
            "context": context,
            "candidates": listed,
            "count": count,
        }
        if named:
            body["lists"] = named
        if vector is not None:
            body["vector"] = list(map(float, vector))
        if recent is not None:
            body["recent"] = _listed("recent", recent)[-MAX_RECENT:]
        return _ask(engine, "decide", body, lambda b: json.decode(b, type=Decision), fallback)
    except Exception as error:
        return _invalid(engine, error, fallback)


def alias(engine: Engine, unit: Unit, previous: Unit) -> Call[bool]:
    try:
        body = {"unit": _unit(unit), "previous": _unit(previous)}

        def read(_: bytes) -> bool:
            engine.cache.forget(*body.values())
            return True

        return _ask(engine, "alias", body, read, False)
    except Exception as error:
        return _invalid(engine, error, False)


def _ask(
    engine: Engine, route: str, body: object, read: Callable[[bytes], T], fallback: T
) -> Call[T]:
    return Call(engine.remote.ask(route, encode(body), read), lambda: fallback)


def _known(answer: T) -> Call[T]:
    return Call(None, lambda: answer)


def _invalid(engine: Engine, error: Exception, fallback: T) -> Call[T]:
    engine.counters.add("fallbacks")
    warn("cannot make a request, so the default was used", error)
    return _known(fallback)


def _unit(unit: object) -> str:
    try:
        return normalise_unit(unit)
    except ValueError as error:
        raise ValueError(f"a unit {error}") from None


def _listed(name: str, values: Iterable[T]) -> list[T]:
    if isinstance(values, str):
        raise ValueError(f"{name} must be a list, not one string")
    return list(values)


def _key(candidate: object) -> str:
    if isinstance(candidate, Mapping):
        return str(candidate["key"])
    return str(candidate.key if isinstance(candidate, Candidate) else candidate)
