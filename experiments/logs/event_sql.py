"""Which events a metric measures, and what each adds, as SQL over a row of `event` named `ev`."""

from typing import Any

from allocation.features.schema import text_of
from experiments.logs.definition import Definition, Filter, Kind
from experiments.logs.dirty import LATEST
from experiments.models import Phase

_COMPARISONS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_NUMBER = "'^-?[0-9]{1,100}([.][0-9]{1,100})?$'"


class EventSql:
    """Builds a metric's conditions and amounts. Users' text goes only into `params`."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.params: dict[str, Any] = {}

    def bind(self, value: object) -> str:
        name = f"p{len(self.params)}"
        self.params[name] = value
        return f"%({name})s"

    def named(self, names: list[str]) -> str:
        """The project's events of these names that pass the filters."""
        conditions = [f"ev.project_id = %(project)s AND ev.name = ANY({self.bind(names)}::text[])"]
        for condition in self.definition.filters:
            applies = [condition.event] if condition.event else self.definition.events
            exempt = f"ev.name <> ALL({self.bind(applies)}::text[])"
            conditions.append(f"({exempt} OR {self._holds(condition)})")
        return " AND ".join(conditions)

    @property
    def ours(self) -> str:
        """The condition that an event names this experiment or none."""
        if self.definition.counts_every_event:
            return "true"
        return "(ev.experiment_id IS NULL OR ev.experiment_id = %(experiment)s)"

    def outside_pauses(self, phase: Phase) -> str:
        """The condition that an event is not from a pause, when everyone got the control."""
        spans = [
            f"(ev.at < {self.bind(start)} OR ev.at >= {self.bind(end or LATEST)})"
            for start, end in phase.pauses()
        ]
        return " AND ".join(spans) or "true"

    @property
    def y(self) -> str:
        definition = self.definition
        if definition.kind == Kind.RATIO:
            amount = "coalesce(ev.value, 1)" if definition.use_value else "1"
            return self._by_name({definition.numerator: amount})
        if definition.weights:
            amount = "coalesce(ev.value, 1)" if definition.kind == Kind.SUM else "1"
            weights = definition.weights.items()
            return self._by_name({name: f"{self.bind(w)} * {amount}" for name, w in weights})
        return "coalesce(ev.value, 0)" if definition.kind in (Kind.SUM, Kind.QUANTILE) else "1"

    @property
    def d(self) -> str:
        if self.definition.kind == Kind.RATIO:
            return self._by_name({self.definition.denominator: "1"})
        return "(ev.value IS NOT NULL)::int"

    def _by_name(self, amounts: dict[str, str]) -> str:
        cases = " ".join(f"WHEN {self.bind(name)} THEN {sql}" for name, sql in amounts.items())
        return f"CASE ev.name {cases} ELSE 0 END"

    def _holds(self, condition: Filter) -> str:
        text = f"(ev.properties ->> {self.bind(condition.property)}::text)"
        number = f"CASE WHEN {text} ~ {_NUMBER} THEN {text}::numeric END"
        if condition.op == "exists":
            return f"{text} IS NOT NULL"
        if condition.op == "starts_with":
            return f"starts_with({text}, {self.bind(text_of(condition.value))})"
        if condition.op in _COMPARISONS:
            return f"{number} {_COMPARISONS[condition.op]} {self.bind(condition.value)}"
        given: Any = condition.value
        values = given if isinstance(given, list) else [given]
        found = f"{text} = ANY({self.bind([text_of(value) for value in values])}::text[])"
        if numbers := [str(value) for value in values if type(value) in (int, float)]:
            found += f" OR {number} = ANY({self.bind(numbers)}::numeric[])"
        return f"({found}) IS {'TRUE' if condition.op in ('eq', 'in') else 'NOT TRUE'}"
