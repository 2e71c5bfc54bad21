"""Each log becomes the first partition of a table of its name, so no row or index is rewritten."""

from django.db import migrations

PARTITION = """
ALTER TABLE {log} RENAME TO {log}_past;
ALTER INDEX {log}_unit RENAME TO {log}_past_unit;
CREATE TABLE {log} (LIKE {log}_past INCLUDING DEFAULTS) PARTITION BY RANGE (at);
CREATE INDEX {log}_unit ON {log} {index};
DO $$
DECLARE
    tomorrow timestamptz := date_trunc('day', now() + interval '24 hours', 'UTC');
    later text := '{log}_' || to_char(tomorrow AT TIME ZONE 'UTC', 'YYYYMMDD');
BEGIN
    EXECUTE format('CREATE TABLE %I PARTITION OF {log} FOR VALUES FROM (%L) TO (MAXVALUE)',
        later, tomorrow);
    WITH moved AS (DELETE FROM {log}_past WHERE at >= tomorrow RETURNING *)
    INSERT INTO {log} SELECT * FROM moved;
    EXECUTE format('ALTER TABLE {log} ATTACH PARTITION {log}_past FOR VALUES FROM (MINVALUE) TO (%L)',
        tomorrow);
END $$"""

LATE = """
-- Rows that reached a partition while it was being copied to the archive.
CREATE TABLE late_row (seq bigint PRIMARY KEY, content text NOT NULL);
CREATE FUNCTION note_late_row() RETURNS trigger LANGUAGE plpgsql
SET extra_float_digits = 3 SET DateStyle = 'ISO' AS $$
BEGIN
    INSERT INTO late_row VALUES (NEW.seq, NEW::text);
    RETURN NULL;
END $$"""

INDEXES = {
    "event": "(unit, project_id, name, at) INCLUDE (experiment_id, value)",
    "decision": "(phase_id, unit, at)",
}


class Migration(migrations.Migration):
    dependencies = [("experiments", "0003_sources")]
    operations = [
        migrations.RunSQL(
            [PARTITION.format(log=log, index=index) for log, index in INDEXES.items()]
        ),
        migrations.RunSQL([LATE]),
    ]
