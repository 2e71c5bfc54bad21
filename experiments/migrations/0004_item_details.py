import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0003_sources"),
    ]

    operations = [
        migrations.AddField(
            model_name="item",
            name="published_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="item",
            name="retired_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="item",
            name="tags",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), blank=True, db_default=[], default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="item",
            name="vector",
            field=models.BinaryField(
                help_text="The team's own, as little-endian float32.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(fields=["project", "updated_at"], name="item_changes"),
        ),
    ]
