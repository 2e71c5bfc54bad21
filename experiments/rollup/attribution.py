"""Gives each of one unit's events to the showing, and the slot, that earned it."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from experiments.logs import decision_ids
from experiments.logs.definition import Definition, Kind


class Miss(IntEnum):
    NONE = 0
    LATE = 1
    UNMATCHED = 2


class Showing(Struct, gc=False):
    """A row of `showing`: a decision, an event that listed items, or an event that missed."""

    unit: str
    at: datetime
    seq: int
    bucket: str
    arm: str
    items: list[str]
    positions: list[int] | None = None
    context: str | None = None
    sources: list[str | None] | None = None
    rewards: list[float] | None = None
    y: float = 0.0
    d: float = 0.0
    distance: float | None = None
    miss: int = 0


# A showing as it was and as it is now. Either may be missing.
Change = tuple[Showing | None, Showing | None]


class UnitEvent(NamedTuple):
    at: datetime
    seq: int
    name: str
    y: float
    d: float
    names_experiment: bool
    decision_id: str | None
    arm: str | None
    item: str | None
    items: list[str] | None


class UnitHistory:
    """A unit's showings in order of time, each with the id of the decision behind it."""

    def __init__(self, showings: Iterable[tuple[Showing, str | None]], window: timedelta) -> None:
        self.window = window
        self.showings: list[Showing] = []
        self.by_decision: dict[str | None, list[Showing]] = {}
        self.by_key: dict[str, list[Showing]] | None = None
        for showing, decision_id in showings:
            self.showings.append(showing)
            self.by_decision.setdefault(decision_id, []).append(showing)

    def find(self, event: UnitEvent, *, sticky: bool) -> Showing | Miss:
        """The named decision, or else the latest open showing of the event's item or arm."""
        if event.decision_id:
            return self._named(event, event.decision_id)
        keys = [key for key in (event.item, None if sticky else event.arm) if key is not None]
        missed = Miss.UNMATCHED
        if not (keys or sticky or event.names_experiment):
            return missed
        for showings in [self._showings_of(key) for key in keys] if keys else [self.showings]:
            if place := bisect_right(showings, event.at, key=lambda showing: showing.at):
                if event.at < showings[place - 1].at + self.window:
                    return showings[place - 1]
                # Only so far back, so that the answer needs no older history.
                if event.at < showings[place - 1].at + 2 * self.window:
                    missed = Miss.LATE
        return missed

    def _named(self, event: UnitEvent, decision_id: str) -> Showing | Miss:
        showings = self.by_decision.get(decision_id, [])
        key = event.item or event.arm
        listing = [showing for showing in showings if key in showing.items] or showings
        # The id proves the order, so an event need not be stamped later than its decision.
        earlier = [showing for showing in listing if showing.at <= event.at] or listing[:1]
        if earlier and earlier[-1].at - self.window < event.at < earlier[-1].at + self.window:
            return earlier[-1]
        late = event.at >= decision_ids.time_of(decision_id) + self.window
        return Miss.LATE if late else Miss.UNMATCHED

    def _showings_of(self, key: str) -> list[Showing]:
        if self.by_key is None:
            self.by_key = {}
            for showing in self.showings:
                for shown in {showing.arm, *showing.items}:
                    self.by_key.setdefault(shown, []).append(showing)
        return self.by_key.get(key, [])


def listing_of(
    event: UnitEvent, unit: str, bucket: str, arm: str, decisions: UnitHistory
) -> Showing | None:
    """An impression event as a showing. Per request, it must follow one of the unit's decisions."""
    items = event.items if event.items is not None else [event.item] if event.item else None
    if arm:
        return (
            Showing(unit, event.at, event.seq, bucket, arm, items or [arm]) if items != [] else None
        )
    first = event._replace(item=items[0]) if items else event
    decision = decisions.find(first, sticky=False)
    if isinstance(decision, Miss) and items and not event.arm:
        decision = decisions.find(event._replace(item=None), sticky=False)
    if isinstance(decision, Miss) or items == []:
        return None
    items = items or ([event.arm] if event.arm else decision.items)
    showing = Showing(unit, event.at, event.seq, decision.bucket, "", items, None, decision.context)
    if set(items) <= set(decision.items):
        showing.positions = [decision.items.index(item) + 1 for item in items]
        if decision.sources:
            showing.sources = [decision.sources[position - 1] for position in showing.positions]
    elif event.arm in decision.items or len(decision.items) == 1:
        showing.arm = event.arm if event.arm and event.arm in decision.items else decision.items[0]
    else:
        return None
    return showing


def credit(
    definition: Definition, history: UnitHistory, events: list[UnitEvent]
) -> list[tuple[UnitEvent, Miss]]:
    """Add what each event earned to its showing, and return the events that missed."""
    misses = []
    opened: set[tuple[int, int | None]] = set()
    start = timedelta(seconds=definition.start_seconds)
    for event in events:
        showing = history.find(event, sticky=definition.sticky)
        is_measured = event.name in definition.events
        if isinstance(showing, Miss):
            misses += [(event, showing)] if is_measured else []
            continue
        slot = _slot(definition, showing, event)
        if event.name == definition.after_event:
            opened |= {(showing.seq, slot), (showing.seq, None)}
        if not is_measured or (start and event.at < showing.at + start):
            continue
        if definition.after_event and (showing.seq, slot) not in opened:
            continue
        if slot is None and definition.kind == Kind.CTR:
            misses.append((event, Miss.UNMATCHED))
            continue
        showing.y += event.y
        showing.d += event.d if definition.kind == Kind.RATIO else 0
        if slot is not None and event.y:
            rewards = showing.rewards = showing.rewards or [0.0] * len(showing.items)
            rewards[slot] = 1.0 if definition.binary else rewards[slot] + event.y
    return misses


def _slot(definition: Definition, showing: Showing, event: UnitEvent) -> int | None:
    items = showing.items
    for key in (event.item, event.arm):
        if key is not None and key in items:
            slots = [slot for slot, item in enumerate(items) if item == key]
            taken = showing.rewards if definition.binary else None
            return next((slot for slot in slots if not (taken and taken[slot])), slots[0])
    if event.arm is not None and event.arm != showing.arm:
        return None
    return 0 if len(items) == 1 else None
