"""Dates and times as people write them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from experiments.files.columns import refuse
from experiments.files.numbers import spelled_plainly

INSTANT = pl.Datetime("us", "UTC")
DATE_AND_CLOCK = r"^(?<date>.*?)(?:(?:,? +|t)(?<clock>\d\d?:\d\d.*))?$"
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y"] + [
    pattern.replace("%b", month)
    for pattern in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
]
CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"]
EITHER_ORDER = re.compile(r"(\d\d?)[/-](\d\d?)[/-](\d{4})")
DAY_NUMBER = re.compile(r"\d{5}([.,]\d+)?")
# Unix times from 1973 to 2286, in seconds; the same in finer units has 3, 6 or 9 more digits.
UNIX_SECONDS = (1e8, 1e10)
HINT = "write it like 2024-01-31 14:05:00"


@dataclass(slots=True)
class Times:
    """Reads one column, batch by batch, remembering whether its days or its months come first."""

    zone: str
    day_first: bool | None = None

    def __call__(self, cells: pl.Series) -> pl.Series:
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            return cells.dt.convert_time_zone("UTC").cast(INSTANT)
        if cells.dtype in (pl.Datetime, pl.Date):
            return self._localised(cells.cast(pl.Datetime("us")))
        cells = cells.cast(pl.String)
        times = self._parse(cells.str.replace("T", " ", literal=True), CLOCKS[:1])
        if times.null_count() == cells.null_count():
            return times
        text = spelled_plainly(cells)
        times = times.fill_null(_unix(text))
        rest = text.set(times.is_not_null(), None)
        times = times.fill_null(self._parse(self._with_iso_dates(rest), CLOCKS))
        refuse(times.is_null() & text.is_not_null(), f"is not a date or time; {HINT}")
        return times

    def _parse(self, text: pl.Series, clocks: list[str]) -> pl.Series:
        # The parser would take the 01 of 01-02-03 for a year.
        text = text.set(~text.str.contains(r"^\d{4}-").fill_null(False), None)
        times = pl.Series([], dtype=INSTANT).extend_constant(None, len(text))
        for clock in clocks:
            for offset in ("", "%#z"):
                if times.null_count() > text.null_count():
                    pattern = f"%Y-%m-%d {clock}{offset}"
                    found = text.str.to_datetime(pattern, time_unit="us", strict=False)
                    times = times.fill_null(found if offset else self._localised(found))
        return times

    def _localised(self, naive: pl.Series) -> pl.Series:
        times = naive.dt.replace_time_zone(self.zone, ambiguous="null", non_existent="null")
        refuse(
            times.is_null() & naive.is_not_null(),
            f"is skipped or repeated when the clocks change in {self.zone}; add its UTC offset",
        )
        return times.dt.convert_time_zone("UTC")

    def _with_iso_dates(self, text: pl.Series) -> pl.Series:
        dates, clocks = text.str.extract_groups(DATE_AND_CLOCK).struct.unnest()
        spellings = dates.unique(maintain_order=True).drop_nulls().to_list()
        for match in filter(None, map(EITHER_ORDER.fullmatch, spellings)):
            if self.day_first is None and max(int(match[1]), int(match[2])) > 12:
                self.day_first = int(match[1]) > 12
        iso = {}
        for spelling in spellings:
            iso[spelling] = self._iso_date(spelling)
            if iso[spelling] is None:
                unclear = self.day_first is None and EITHER_ORDER.fullmatch(spelling)
                problem = "may have its day or its month first" if unclear else "is not a date"
                if DAY_NUMBER.fullmatch(spelling):
                    problem = "looks like a spreadsheet's day number, from a cell not set to a date"
                refuse(dates == spelling, f"{problem}; {HINT}")
        dates = dates.replace_strict(iso, default=None, return_dtype=pl.String)
        return dates + " " + clocks.fill_null("00:00").str.replace(r" ?(utc|gmt|z)$", "+00:00")

    def _iso_date(self, spelling: str) -> str | None:
        patterns = DATES
        if match := EITHER_ORDER.fullmatch(spelling):
            if self.day_first is None and int(match[1]) != int(match[2]):
                return None
            spelling = spelling.replace("-", "/")
            patterns = ["%d/%m/%Y" if self.day_first else "%m/%d/%Y"]
        elif spelling.isdigit() and len(spelling) != len("20240131"):
            return None
        for pattern in patterns:
            try:
                return datetime.strptime(spelling, pattern).replace(tzinfo=UTC).date().isoformat()
            except ValueError:
                continue
        return None


def _unix(text: pl.Series) -> pl.Series:
    number = pl.lit(text).cast(pl.Float64, strict=False)
    low, high = UNIX_SECONDS
    microseconds = pl.coalesce(
        pl.when(number.is_between(low * unit, high * unit)).then(number * (1e6 / unit))
        for unit in (1, 1e3, 1e6, 1e9)
    )
    return pl.select(microseconds.round().cast(pl.Int64).cast(INSTANT)).to_series()
