"""Renders the SQL that PostgreSQL runs for Spark, so that a metric is defined only once.

SQLGlot translates the syntax. What is here changes the plan: PostgreSQL probes an index for each
unit, where Spark must join and group. Users' text stays in parameters.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import sqlglot
from sqlglot import exp

from experiments.core import sql

Node = Any
# A view of `event` with an `owner`: the enrolled unit that has the event's id among its `ids`.
OWNED = "owned_event"
PLACE = "place"


def render(
    query: str, params: sql.Params, *, number_within: str = ""
) -> tuple[str, dict[str, Any]]:
    """Spark's text and its arguments.

    With `number_within`, the order becomes a column that numbers each group's rows.
    """
    tree: Node = sqlglot.parse_one(query, read="postgres")
    for offset in list(tree.find_all(exp.Offset)):
        offset.pop()
    _group_laterals(tree)
    if number_within:
        order = tree.args["order"].pop()
        window = exp.Window(this=exp.RowNumber(), partition_by=[_spark(number_within)], order=order)
        tree.select(window.as_(PLACE), copy=False)
    binder = _Binder(params)
    # Children first, so that a rewritten node's parts have been rewritten already.
    for node in reversed(list(tree.walk())):
        if (new := binder.rewrite(node) or _rewrite(node)) is not None:
            node.replace(new)
    text = tree.sql("spark", identify=True, unsupported_level=sqlglot.ErrorLevel.RAISE)
    return text, binder.arguments


def _spark(text: str) -> Node:
    return sqlglot.parse_one(text, read="spark")


def _call(name: str, *arguments: Node) -> Node:
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def _group_laterals(tree: Node) -> None:
    """An aggregate over each unit's events becomes an outer join, grouped by unit."""
    earlier: list[Node] = []
    for join in tree.args.get("joins", [])[:]:
        if not (isinstance(join.this, exp.Lateral) and join.this.find(exp.AggFunc)):
            continue
        name = join.this.alias
        inner: Node = join.this.find(exp.Select)
        condition = inner.args["where"].this
        (member,) = (one for one in condition.find_all(exp.EQ) if one.sql() == _OWN_EVENTS.sql())
        member.replace(_spark("ev.owner = s.unit"))
        grouped = exp.select("s.unit", *inner.expressions).from_("scope AS s")
        grouped.set("joins", [one.copy() for one in earlier])
        grouped = grouped.join(f"{OWNED} AS ev", on=condition, join_type="left").group_by("s.unit")
        earlier.append(exp.Join(this=grouped.subquery(name), on=_spark(f"{name}.unit = s.unit")))
        join.replace(earlier[-1].copy())


_OWN_EVENTS: Node = sqlglot.parse_one("ev.unit = ANY(s.ids)", read="postgres")


def _rewrite(node: Node) -> Node:
    """What SQLGlot would render with another meaning, or not at all."""
    if isinstance(node, exp.JSONExtractScalar):
        # A map rather than a path, in which a property's name could be read as syntax.
        fields = _call("from_json", node.this, exp.Literal.string("map<string,string>"))
        return _call("try_element_at", fields, node.expression)
    if isinstance(node, exp.RegexpLike):
        # Java's $ also matches before a last newline.
        pattern = exp.Literal.string(node.expression.name.replace("$", r"\z"))
        return _call("regexp_like", node.this, pattern)
    if isinstance(node, exp.Extract) and node.name.lower() == "epoch":
        return exp.paren(
            exp.Div(this=_call("unix_micros", node.expression), expression=_spark("1e6"))
        )
    if isinstance(node, exp.Cast):
        if node.to.is_type("interval"):
            return node.this
        for kind in node.to.find_all(exp.DataType):
            if kind.is_type("decimal"):
                # Spark's has too few digits.
                kind.set("this", exp.DataType.build("double").this)
    if isinstance(node, exp.EQ | exp.NEQ) and (values := _quantified(node.expression)):
        found = _call("array_contains", values, node.this)
        return found if isinstance(node, exp.EQ) else exp.not_(found)
    return None


def _quantified(node: Node) -> Node:
    """The array in `ANY(…)` or `ALL(…)`."""
    if isinstance(node, exp.Any | exp.All):
        return node.this
    if isinstance(node, exp.Anonymous) and node.name.upper() == "ALL":
        return node.expressions[0]
    return None


class _Binder:
    def __init__(self, params: sql.Params) -> None:
        self.params = params
        self.arguments: dict[str, Any] = {}

    def rewrite(self, node: Node) -> Node:
        return self._value(self.params[node.name]) if isinstance(node, exp.Placeholder) else None

    def _value(self, value: object) -> Node:
        if isinstance(value, list):
            return _call("array", *map(self._value, value))
        if isinstance(value, datetime):
            micros = (value - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
            return _call("timestamp_micros", exp.Literal.number(micros))
        if isinstance(value, timedelta):
            parts = (value.days, 0, 0, value.seconds)
            return _call("make_dt_interval", *map(exp.Literal.number, parts))
        name = f"a{len(self.arguments)}"
        self.arguments[name] = value
        return exp.Placeholder(this=name)
