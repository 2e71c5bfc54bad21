from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("recall", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Shelf", "StoredIndex"),
                migrations.AlterModelTable("storedindex", "recall_shelf"),
                migrations.AlterField(
                    "storedindex",
                    "project",
                    models.ForeignKey(
                        "experiments.project",
                        models.CASCADE,
                        db_index=False,
                        related_name="stored_indexes",
                    ),
                ),
            ]
        )
    ]
