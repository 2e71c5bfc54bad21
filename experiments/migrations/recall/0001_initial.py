import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("experiments", "0004_item_details"),
        ("items", "0002_uses"),
    ]

    operations = [
        migrations.CreateModel(
            name="Shelf",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("recipe", models.JSONField()),
                (
                    "read_to",
                    models.DateTimeField(
                        blank=True, help_text="Its items' latest change.", null=True
                    ),
                ),
                (
                    "inputs",
                    models.JSONField(default=list, help_text="Differs when there is anything new."),
                ),
                ("figures", models.JSONField(default=dict)),
                ("built_at", models.DateTimeField(blank=True, null=True)),
                (
                    "due_at",
                    models.DateTimeField(blank=True, help_text="Null means at once.", null=True),
                ),
                (
                    "progress",
                    models.FloatField(blank=True, help_text="While it is being built.", null=True),
                ),
                ("error", models.TextField(blank=True)),
                (
                    "artifact",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="items.artifact",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="shelves",
                        to="experiments.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "recipe"), name="shelf_recipe")
                ],
            },
        ),
    ]
