from django.db import migrations, models

SOURCES = """
-- What put each slot there: a recall channel or an interleaving team. Null means no labels.
ALTER TABLE decision ADD COLUMN sources text[];
ALTER TABLE showing ADD COLUMN sources text[];

-- Slots by their source and hour, and over the whole run under the hour '-infinity'.
CREATE TABLE source_tally (
    series_id bigint NOT NULL,
    hour timestamptz NOT NULL,
    shown bigint NOT NULL,
    y float8 NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    PRIMARY KEY (series_id, hour, bucket, source)
) WITH (fillfactor = 70);
"""


class Migration(migrations.Migration):
    dependencies = [("experiments", "0002_logs")]
    operations = [
        migrations.RunSQL([SOURCES]),
        migrations.AddField(
            "experiment",
            "embedding",
            models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="The key of the project's embedding that describes its items.",
                max_length=100,
            ),
        ),
        migrations.AddField("bucket", "recall", models.JSONField(blank=True, null=True)),
    ]
