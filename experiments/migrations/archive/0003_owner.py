from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("archive", "0002_files")]
    operations = [
        migrations.AddField(
            "logfile", "lost", models.BooleanField(db_default=False, default=False)
        ),
        migrations.CreateModel(
            name="Owner",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("token", models.UUIDField()),
            ],
        ),
    ]
