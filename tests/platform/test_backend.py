from datetime import UTC, datetime

from experiments.core import sql


def test_times_are_read_in_utc_by_every_kind_of_cursor(db):
    query = "SELECT t, ARRAY[t] FROM CAST('2024-06-01 12:00:00.5+02' AS timestamptz) t"
    for ((one, (listed,)),) in (sql.rows(query), *sql.batches(query, {})):
        assert one == listed == datetime(2024, 6, 1, 10, 0, 0, 500_000, UTC)
        assert one.tzinfo is listed.tzinfo is UTC
