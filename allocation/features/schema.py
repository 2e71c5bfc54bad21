"""The declared feature schema: which fields of a context or an arm count, and how."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from allocation.base.types import PolicyError

MAX_COLUMNS = 128

Value = str | int | float | bool
Size = Annotated[int, Meta(ge=1, le=MAX_COLUMNS)]


class Feature(msgspec.Struct, tag_field="kind", forbid_unknown_fields=True, omit_defaults=True):
    """One entry of a schema. `field` may be a dotted path, such as `visit.clicks`."""


class Number(Feature, tag="number"):
    field: str
    transform: Literal["log", "sqrt"] | None = None
    mean: float = 0.0
    scale: Annotated[float, Meta(gt=0)] = 1.0


class Bins(Feature, tag="bins"):
    field: str
    edges: Annotated[list[float], Meta(min_length=1)]


class OneHot(Feature, tag="one_hot"):
    field: str
    values: Annotated[list[Value], Meta(min_length=1)]


class MultiHot(OneHot, tag="multi_hot"):
    pass


class Hash(Feature, tag="hash"):
    field: str
    size: Size = 16


class Cross(Feature, tag="cross"):
    fields: Annotated[list[str], Meta(min_length=2, max_length=4)]
    size: Size = 16


class Vector(Feature, tag="vector"):
    field: str
    size: Size


class TimeOfDay(Feature, tag="time_of_day"):
    pass


class UnitCtr(Feature, tag="unit_ctr"):
    pass


class ItemCtr(Feature, tag="item_ctr"):
    half_life_seconds: Annotated[float, Meta(ge=1, le=1e9)] = 3600.0


AnyFeature = (
    Number | Bins | OneHot | MultiHot | Hash | Cross | Vector | TimeOfDay | UnitCtr | ItemCtr
)


class Schema(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The features of contexts and of arms. A side that is left out is inferred from the data."""

    context: list[AnyFeature] | None = None
    arm: list[AnyFeature] | None = None


def column_names(feature: AnyFeature) -> list[str]:
    match feature:
        case Number():
            name = f"{feature.transform}({feature.field})" if feature.transform else feature.field
            return [name if (feature.mean, feature.scale) == (0, 1) else f"scaled {name}"]
        case Bins():
            edges = pairwise([-math.inf, *feature.edges, math.inf])
            return [f"{feature.field} in [{low:g}, {high:g})" for low, high in edges]
        case OneHot():
            return [f"{feature.field}={text_of(value)}" for value in feature.values]
        case Hash():
            return [f"{feature.field}#{index}" for index in range(feature.size)]
        case Cross():
            return [f"{'×'.join(feature.fields)}#{index}" for index in range(feature.size)]
        case Vector():
            return [f"{feature.field}[{index}]" for index in range(feature.size)]
        case TimeOfDay():
            return ["time of day (sine)", "time of day (cosine)"]
        case UnitCtr():
            return ["√ unit's recent CTR", "unit is new"]
        case ItemCtr():
            return []


def text_of(value: object) -> str:
    """The name of a category, equal for `7`, `7.0` and `"7"`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def check_schema(declared: dict[str, Any]) -> dict[str, Any]:
    try:
        schema = msgspec.convert(declared, Schema)
    except msgspec.ValidationError as error:
        raise PolicyError("features", f"{error}.") from None
    for side, features in (("context", schema.context), ("arm", schema.arm)):
        width = 0
        for feature in features or ():
            _check_feature(side, feature)
            width += len(column_names(feature))
            if width > MAX_COLUMNS:
                message = f"The {side} features make more than {MAX_COLUMNS} columns."
                raise PolicyError("features", message)
    checked: dict[str, Any] = msgspec.to_builtins(schema)
    return checked


def _check_feature(side: str, feature: AnyFeature) -> None:
    match feature:
        case Bins() if not all(a < b for a, b in pairwise([-math.inf, *feature.edges, math.inf])):
            raise PolicyError("features", f"The edges of {feature.field!r} must rise.")
        case Number() if not math.isfinite(feature.mean + feature.scale):
            raise PolicyError("features", f"{feature.field!r} needs a finite mean and scale.")
        case TimeOfDay() | UnitCtr() if side == "arm":
            raise PolicyError("features", "time_of_day and unit_ctr belong under context.")
        case ItemCtr() if side == "context":
            raise PolicyError("features", "item_ctr belongs under arm.")
