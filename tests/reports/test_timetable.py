from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.access.validators import time_zones
from experiments.models.reports import WEEKDAYS, ReportSubscription
from experiments.services.timetable import due_after, period_start


def dues(start, count, **fields):
    report, at = ReportSubscription(**fields), datetime.fromisoformat(start)
    return [(at := due_after(report, at)) for _ in range(count)]


@pytest.mark.parametrize(
    ("zone", "hour", "start", "expected"),
    [
        ("Europe/London", 9, "2027-03-27T00:00Z", ["27 09:00", "28 08:00", "29 08:00"]),
        # 02:00 does not happen on the 14th, and 01:00 happens twice on the 7th.
        ("America/New_York", 2, "2027-03-13T00:00Z", ["13 07:00", "14 07:00", "15 06:00"]),
        ("America/New_York", 1, "2027-11-06T00:00Z", ["06 05:00", "07 05:00", "08 06:00"]),
        # Its clocks move by half an hour.
        ("Australia/Lord_Howe", 9, "2027-04-02T00:00Z", ["02 22:00", "03 22:30", "04 22:30"]),
    ],
)
def test_a_daily_report_keeps_its_local_hour_when_the_clocks_change(zone, hour, start, expected):
    found = dues(start, 3, frequency="daily", time_zone=zone, hour=hour)
    assert [f"{at:%d %H:%M}" for at in found] == expected


def test_a_weekly_report_goes_by_the_readers_weekday():
    (due,) = dues("2027-01-01T00:00Z", 1, weekday="monday", hour=7, time_zone="Pacific/Auckland")
    assert due == datetime(2027, 1, 3, 18, tzinfo=UTC)  # Still Sunday in UTC.


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(time_zones()), st.integers(0, 23), st.sampled_from(WEEKDAYS))
def test_a_years_periods_leave_no_gap_and_do_not_overlap(zone, hour, weekday):
    fields = {"time_zone": zone, "hour": hour, "weekday": weekday[0]}
    year = dues("2027-01-01T00:00Z", 53, **fields)
    for earlier, later in pairwise(year):
        assert period_start(ReportSubscription(**fields), later) == earlier
        assert abs(later - earlier - timedelta(days=7)) <= timedelta(hours=2)
    assert sum(at.astimezone(ZoneInfo(zone)).hour != hour for at in year) <= 1
