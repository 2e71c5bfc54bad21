from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0004_item_details"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="item",
            name="item_changes",
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(
                condition=models.Q(("updated_at__isnull", False)),
                fields=["project", "updated_at"],
                name="item_changes",
            ),
        ),
    ]
