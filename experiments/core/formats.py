"""Numbers and times as people read them. What is missing is a dash, never a zero."""

from collections.abc import Callable, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

MISSING = "–"
UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))

# Templates pass an empty string for a value that is not there.
Figure = float | str | None


def _minus(text: str) -> str:
    return text.replace("-", "−", 1) if text.startswith("-") else text


def number(value: Figure) -> str:
    """Whole numbers in full, and others to three significant figures."""
    if value is None or isinstance(value, str):
        return MISSING
    whole = abs(value) >= 100 or value == int(value)
    return _minus(f"{value:,.0f}" if whole else f"{value:#.3g}".rstrip("."))


def percent(value: Figure, places: int | None = None) -> str:
    if value is None or isinstance(value, str):
        return MISSING
    if places is None:
        size = abs(value)
        places = 1 if size >= 0.1 else 3 if 0 < size < 0.001 else 2
    return _minus(f"{value:,.{places}%}")


def share(value: Figure) -> str:
    """A percentage that somebody set, with the digits they gave: 95%, 97.5%."""
    if value is None or isinstance(value, str):
        return MISSING
    return f"{value * 100:.4g}%"


def chance(value: Figure) -> str:
    """A probability, which rounding never turns into a certainty."""
    if value is None or isinstance(value, str):
        return MISSING
    return ">99%" if value > 0.99 else "<1%" if value < 0.01 else f"{value:.0%}"


def lift(value: Figure) -> str:
    if value is None or isinstance(value, str):
        return MISSING
    return _minus(f"{value:+,.{0 if abs(value) >= 1 else 1}%}")


def points(value: float | None) -> str:
    """A difference between two rates."""
    return MISSING if value is None else _minus(f"{value * 100:+#.3g}".rstrip(".") + " points")


def span(ends: Sequence[float] | None, write: Callable[[float], str] = number) -> str:
    return f"{write(ends[0])} to {write(ends[1])}" if ends else ""


def duration(seconds: Figure) -> str:
    """In the largest unit that gives a whole number or at least two: 90 minutes, 2.5 days."""
    if seconds is None or isinstance(seconds, str):
        return MISSING
    name, size = next(
        ((name, size) for name, size in UNITS if seconds >= 2 * size or seconds == size), UNITS[-1]
    )
    amount = round(seconds / size, 1)
    return f"{amount:,g} {name}{'' if amount == 1 else 's'}"


def rough_duration(seconds: float) -> str:
    """For a forecast, which deserves no decimals: about 3 days."""
    if seconds > 365 * 86400:
        return "over a year"
    size = next((size for _, size in UNITS if seconds >= 1.5 * size), 1)
    return f"about {duration(max(round(seconds / size), 1) * size)}"


def moment(at: datetime | None, zone: str) -> str:
    if not at:
        return MISSING
    local = at.astimezone(ZoneInfo(zone))
    return f"{local.day} {local:%b %Y, %H:%M:%S %Z}"
