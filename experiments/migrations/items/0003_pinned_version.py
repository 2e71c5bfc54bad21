from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("items", "0002_uses")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Use", "PinnedVersion"),
                migrations.AlterModelTable("pinnedversion", "items_use"),
                migrations.AlterField(
                    "pinnedversion",
                    "experiment",
                    models.OneToOneField(
                        "experiments.experiment",
                        models.CASCADE,
                        primary_key=True,
                        related_name="pinned_version",
                        serialize=False,
                    ),
                ),
                migrations.AlterField(
                    "pinnedversion",
                    "version",
                    models.ForeignKey("items.version", models.RESTRICT, related_name="pins"),
                ),
            ]
        )
    ]
