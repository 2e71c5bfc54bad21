import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0004_item_details"),
        ("items", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="latevector",
            name="carried",
            field=models.BooleanField(default=False, help_text="Kept only to measure past lists."),
        ),
        migrations.AddField(
            model_name="version",
            name="basis",
            field=models.BinaryField(
                default=b"", help_text="From its vectors to policies' features."
            ),
        ),
        migrations.AddField(
            model_name="version",
            name="space",
            field=models.UUIDField(default=uuid.uuid4, help_text="Shared if those features agree."),
        ),
        migrations.CreateModel(
            name="Use",
            fields=[
                (
                    "experiment",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="embedding_use",
                        serialize=False,
                        to="experiments.experiment",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="uses",
                        to="items.version",
                    ),
                ),
            ],
        ),
    ]
