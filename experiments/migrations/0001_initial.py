import django.contrib.postgres.fields
import django.core.serializers.json
import django.db.models.deletion
import django.db.models.functions.datetime
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import experiments.models.project


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Bucket",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=100)),
                ("share", models.FloatField()),
                ("policy", models.JSONField()),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Epoch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("traffic", models.FloatField()),
                (
                    "buckets",
                    models.JSONField(help_text="A list of EpochBucket, the baseline first."),
                ),
                (
                    "cause",
                    models.CharField(
                        choices=[("edit", "Edit"), ("learning", "Learning")],
                        default="edit",
                        max_length=10,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=32)),
                ("params", models.JSONField(default=dict)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("progress", models.FloatField(default=0.0)),
                ("result", models.JSONField(blank=True, null=True)),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Phase",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "share",
                    models.FloatField(
                        default=0.0, help_text="In a rollout, the share that is moved."
                    ),
                ),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "ended_at",
                    models.DateTimeField(blank=True, help_text="Results freeze here.", null=True),
                ),
                ("measuring", models.BooleanField(db_index=True, default=True)),
                (
                    "rebuilds",
                    models.BigIntegerField(
                        default=0, help_text="Requests to replace every series."
                    ),
                ),
                (
                    "refreshes",
                    models.BigIntegerField(default=0, help_text="Requests to recompute in place."),
                ),
                (
                    "switches",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.DateTimeField(),
                        default=list,
                        help_text="When it stopped serving, resumed, and so on.",
                        size=None,
                    ),
                ),
                (
                    "epoch",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="experiments.epoch",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Project",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.SlugField(max_length=100, unique=True)),
                ("name", models.CharField(max_length=200)),
                ("time_zone", models.CharField(default="UTC", max_length=64)),
                (
                    "salt",
                    models.CharField(default=experiments.models.project.new_salt, max_length=32),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="PolicyModel",
            fields=[
                (
                    "bucket",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="model",
                        serialize=False,
                        to="experiments.bucket",
                    ),
                ),
                ("version", models.BigIntegerField(default=0)),
                ("data", models.BinaryField(default=b"")),
                (
                    "prior",
                    models.BinaryField(
                        default=b"", help_text="Another model, to start each fit from."
                    ),
                ),
                (
                    "stale",
                    models.BooleanField(
                        default=False, help_text="To be fitted again from the log."
                    ),
                ),
                ("arms_revision", models.BigIntegerField(default=-1)),
                (
                    "retired",
                    models.JSONField(default=list, help_text="Arms that `best_arm` has dropped."),
                ),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Experiment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=100)),
                ("name", models.CharField(blank=True, max_length=200)),
                ("description", models.TextField(blank=True)),
                ("notes", models.TextField(blank=True, help_text="What was decided, and why.")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("live", "Live"),
                            ("imported", "Imported"),
                            ("holdout", "Holdout"),
                        ],
                        default="live",
                        max_length=10,
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[("sticky", "Sticky"), ("per_request", "Per Request")],
                        default="sticky",
                        max_length=12,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("stopped", "Stopped"),
                            ("rolled_out", "Rolled Out"),
                        ],
                        default="draft",
                        max_length=12,
                    ),
                ),
                (
                    "simulated",
                    models.BooleanField(default=False, help_text="Its visitors are not real."),
                ),
                (
                    "salt",
                    models.CharField(default=experiments.models.project.new_salt, max_length=32),
                ),
                (
                    "local",
                    models.BooleanField(default=False, help_text="SDKs may assign it in process."),
                ),
                ("traffic", models.FloatField(default=1.0)),
                ("targeting", models.JSONField(blank=True, null=True)),
                (
                    "overrides",
                    models.JSONField(blank=True, default=dict, help_text="Unit to arm, for QA."),
                ),
                ("layer", models.CharField(blank=True, max_length=100)),
                ("layer_start", models.FloatField(default=0.0)),
                ("layer_share", models.FloatField(default=1.0)),
                (
                    "method",
                    models.CharField(
                        choices=[
                            ("planned", "Planned"),
                            ("open_ended", "Open Ended"),
                            ("fixed_horizon", "Fixed Horizon"),
                        ],
                        default="planned",
                        max_length=16,
                    ),
                ),
                ("min_effect", models.FloatField(default=0.1)),
                ("confidence", models.FloatField(default=0.95)),
                ("planned_units", models.BigIntegerField(blank=True, null=True)),
                ("cuped", models.BooleanField(default=True)),
                (
                    "randomised",
                    models.BooleanField(
                        default=True, help_text="False for an import with no split."
                    ),
                ),
                (
                    "auto_rollout",
                    models.JSONField(
                        blank=True,
                        help_text="The stages and holdback to roll out by at a verdict.",
                        null=True,
                    ),
                ),
                (
                    "min_duration",
                    models.BigIntegerField(
                        default=604800,
                        help_text="Seconds that an automatic rollout waits from the start.",
                    ),
                ),
                ("auto_archive", models.BooleanField(default=False)),
                ("arms_revision", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("stopped_at", models.DateTimeField(blank=True, null=True)),
                ("archived_at", models.DateTimeField(blank=True, null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="bucket",
            name="experiment",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="buckets",
                to="experiments.experiment",
            ),
        ),
        migrations.CreateModel(
            name="Arm",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(db_collation="C")),
                ("name", models.CharField(blank=True, db_default="", max_length=200)),
                ("payload", models.JSONField(blank=True, null=True)),
                (
                    "categories",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, default=list, size=None
                    ),
                ),
                ("features", models.JSONField(blank=True, null=True)),
                ("pinned", models.BooleanField(db_default=False, default=False)),
                ("withdrawn_at", models.DateTimeField(blank=True, null=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("revision", models.BigIntegerField(default=0)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        default=django.utils.timezone.now,
                    ),
                ),
                (
                    "experiment",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="arms",
                        to="experiments.experiment",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("verdict", "Verdict"),
                            ("guardrail", "Guardrail"),
                            ("health", "Health"),
                            ("rollout", "Rollout"),
                        ],
                        max_length=10,
                    ),
                ),
                ("key", models.TextField()),
                ("message", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("queued_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                (
                    "experiment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="alerts",
                        to="experiments.experiment",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ImportedFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64)),
                ("name", models.TextField()),
                ("rows", models.BigIntegerField(default=0)),
                (
                    "split",
                    models.JSONField(
                        blank=True, help_text="Pairs of a key and its share.", null=True
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "experiment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="files",
                        to="experiments.experiment",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="upload",
                        serialize=False,
                        to="experiments.job",
                    ),
                ),
                ("name", models.TextField()),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="experiment",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="jobs",
                to="experiments.experiment",
            ),
        ),
        migrations.CreateModel(
            name="Metric",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=100)),
                ("name", models.CharField(blank=True, max_length=200)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("ctr", "Click-through rate"),
                            ("conversion", "Conversion"),
                            ("count", "Count"),
                            ("sum", "Sum"),
                            ("ratio", "Ratio"),
                            ("quantile", "Quantile"),
                            ("retention", "Retention"),
                            ("ilad", "Distance within a list"),
                            ("list_categories", "Categories per list"),
                            ("reader_entropy", "Each reader's category entropy"),
                        ],
                        max_length=16,
                    ),
                ),
                ("event", models.TextField(blank=True)),
                (
                    "weights",
                    models.JSONField(
                        blank=True,
                        help_text="Event to weight: a mix in place of `event`.",
                        null=True,
                    ),
                ),
                ("numerator", models.TextField(blank=True)),
                ("denominator", models.TextField(blank=True)),
                (
                    "use_value",
                    models.BooleanField(
                        default=True,
                        help_text="A ratio sums its numerator's values, or else counts the events.",
                    ),
                ),
                ("impression_event", models.TextField(blank=True)),
                (
                    "after_event",
                    models.TextField(blank=True, help_text="Count only what follows this event."),
                ),
                (
                    "filters",
                    models.JSONField(
                        blank=True,
                        default=list,
                        help_text="Conditions on the events' properties; all must hold.",
                    ),
                ),
                ("window_seconds", models.BigIntegerField()),
                (
                    "start_seconds",
                    models.BigIntegerField(
                        default=0,
                        help_text="Events sooner than this after the exposure do not count.",
                    ),
                ),
                ("quantile", models.FloatField(blank=True, null=True)),
                ("cap", models.FloatField(blank=True, null=True)),
                ("cap_percentile", models.FloatField(blank=True, null=True)),
                ("lower_is_better", models.BooleanField(default=False)),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("primary", "Primary"),
                            ("secondary", "Secondary"),
                            ("guardrail", "Guardrail"),
                        ],
                        default="secondary",
                        max_length=10,
                    ),
                ),
                (
                    "experiment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="metrics",
                        to="experiments.experiment",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                (
                    "phase",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="result",
                        serialize=False,
                        to="experiments.phase",
                    ),
                ),
                (
                    "data",
                    models.JSONField(
                        blank=True, help_text="See measuring.shapes.Results.", null=True
                    ),
                ),
                (
                    "summary",
                    models.JSONField(
                        blank=True, help_text="See measuring.shapes.Summary.", null=True
                    ),
                ),
                ("error", models.TextField(blank=True, help_text="Why the last attempt failed.")),
                ("computed_at", models.DateTimeField(blank=True, null=True)),
                ("due_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("rest_until", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.AddField(
            model_name="phase",
            name="experiment",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="phases",
                to="experiments.experiment",
            ),
        ),
        migrations.AddField(
            model_name="experiment",
            name="phase",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="experiments.phase",
            ),
        ),
        migrations.AddField(
            model_name="epoch",
            name="phase",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="epochs",
                to="experiments.phase",
            ),
        ),
        migrations.CreateModel(
            name="Crossing",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("metric", models.CharField(max_length=100)),
                (
                    "bucket",
                    models.CharField(
                        blank=True, help_text="Empty between buckets.", max_length=100
                    ),
                ),
                ("variant", models.TextField()),
                ("figures", models.JSONField(help_text="See measuring.shapes.Decided.")),
                (
                    "phase",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="crossings",
                        to="experiments.phase",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Point",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("data", models.JSONField(help_text="See measuring.shapes.Moment.")),
                (
                    "phase",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="points",
                        to="experiments.phase",
                    ),
                ),
            ],
            options={
                "ordering": ["at"],
            },
        ),
        migrations.AddField(
            model_name="job",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="jobs",
                to="experiments.project",
            ),
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(db_collation="C")),
                ("title", models.TextField(blank=True)),
                (
                    "categories",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, default=list, size=None
                    ),
                ),
                ("features", models.JSONField(blank=True, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="experiments.project",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="experiment",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="experiments",
                to="experiments.project",
            ),
        ),
        migrations.CreateModel(
            name="Exclusion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("unit", models.TextField(blank=True, db_collation="C")),
                ("rule", models.JSONField(blank=True, null=True)),
                ("note", models.CharField(blank=True, max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="exclusions",
                        to="experiments.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "actor",
                    models.TextField(help_text="Kept as text, so it outlives the user or key."),
                ),
                ("action", models.CharField(max_length=64)),
                ("target", models.TextField(blank=True)),
                (
                    "before",
                    models.JSONField(
                        blank=True,
                        encoder=django.core.serializers.json.DjangoJSONEncoder,
                        null=True,
                    ),
                ),
                (
                    "after",
                    models.JSONField(
                        blank=True,
                        encoder=django.core.serializers.json.DjangoJSONEncoder,
                        null=True,
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "experiment",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="changes",
                        to="experiments.experiment",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="experiments.project",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("admin", "Admin"), ("server", "Server"), ("browser", "Browser")],
                        max_length=10,
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=200)),
                (
                    "prefix",
                    models.CharField(
                        help_text="The key's start, to recognise it by.", max_length=20
                    ),
                ),
                (
                    "digest",
                    models.CharField(
                        help_text="SHA-256 of the key, in hex.", max_length=64, unique=True
                    ),
                ),
                (
                    "origins",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, default=list, size=None
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="keys",
                        to="experiments.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollout",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "bucket",
                    models.CharField(
                        blank=True, help_text="The winner, or see `arm`.", max_length=100
                    ),
                ),
                ("arm", models.TextField(blank=True)),
                (
                    "stages",
                    models.JSONField(
                        help_text="Each has a `share` and the `hold_seconds` to stay there."
                    ),
                ),
                ("stage", models.IntegerField(default=0)),
                ("holdback", models.FloatField(default=0.0)),
                (
                    "salt",
                    models.CharField(default=experiments.models.project.new_salt, max_length=32),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("active", "Active"),
                            ("complete", "Complete"),
                            ("halted", "Halted"),
                            ("undone", "Undone"),
                        ],
                        default="active",
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True, help_text="Why it was halted.")),
                ("automatic", models.BooleanField(default=False)),
                ("next_stage_at", models.DateTimeField(blank=True, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "experiment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rollouts",
                        to="experiments.experiment",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="phase",
            name="rollout",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="phases",
                to="experiments.rollout",
            ),
        ),
        migrations.CreateModel(
            name="SavedMetric",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=100)),
                ("name", models.CharField(blank=True, max_length=200)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("ctr", "Click-through rate"),
                            ("conversion", "Conversion"),
                            ("count", "Count"),
                            ("sum", "Sum"),
                            ("ratio", "Ratio"),
                            ("quantile", "Quantile"),
                            ("retention", "Retention"),
                            ("ilad", "Distance within a list"),
                            ("list_categories", "Categories per list"),
                            ("reader_entropy", "Each reader's category entropy"),
                        ],
                        max_length=16,
                    ),
                ),
                ("event", models.TextField(blank=True)),
                (
                    "weights",
                    models.JSONField(
                        blank=True,
                        help_text="Event to weight: a mix in place of `event`.",
                        null=True,
                    ),
                ),
                ("numerator", models.TextField(blank=True)),
                ("denominator", models.TextField(blank=True)),
                (
                    "use_value",
                    models.BooleanField(
                        default=True,
                        help_text="A ratio sums its numerator's values, or else counts the events.",
                    ),
                ),
                ("impression_event", models.TextField(blank=True)),
                (
                    "after_event",
                    models.TextField(blank=True, help_text="Count only what follows this event."),
                ),
                (
                    "filters",
                    models.JSONField(
                        blank=True,
                        default=list,
                        help_text="Conditions on the events' properties; all must hold.",
                    ),
                ),
                ("window_seconds", models.BigIntegerField()),
                (
                    "start_seconds",
                    models.BigIntegerField(
                        default=0,
                        help_text="Events sooner than this after the exposure do not count.",
                    ),
                ),
                ("quantile", models.FloatField(blank=True, null=True)),
                ("cap", models.FloatField(blank=True, null=True)),
                ("cap_percentile", models.FloatField(blank=True, null=True)),
                ("lower_is_better", models.BooleanField(default=False)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="metrics",
                        to="experiments.project",
                    ),
                ),
            ],
            options={
                "ordering": ["key"],
            },
        ),
        migrations.CreateModel(
            name="Series",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("metric", models.CharField(max_length=100)),
                ("definition", models.JSONField()),
                ("cap", models.FloatField(blank=True, null=True)),
                ("closed_until", models.DateTimeField()),
                ("next_close_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("units_to_build", models.BigIntegerField(default=0)),
                ("units_built", models.BigIntegerField(default=0)),
                ("rebuilds", models.BigIntegerField(default=0)),
                ("refreshes", models.BigIntegerField(default=0)),
                (
                    "heavy_units",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, default=list, size=None
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "phase",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="series",
                        to="experiments.phase",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="bucket",
            constraint=models.UniqueConstraint(fields=("experiment", "key"), name="bucket_key"),
        ),
        migrations.AddIndex(
            model_name="arm",
            index=models.Index(
                fields=["experiment", "revision"], name="experiments_experim_4ed0bc_idx"
            ),
        ),
        migrations.AddIndex(
            model_name="arm",
            index=models.Index(fields=["experiment", "id"], name="experiments_experim_c054f2_idx"),
        ),
        migrations.AddIndex(
            model_name="arm",
            index=models.Index(
                condition=models.Q(("withdrawn_at", None)), fields=["expires_at"], name="arm_expiry"
            ),
        ),
        migrations.AddConstraint(
            model_name="arm",
            constraint=models.UniqueConstraint(fields=("experiment", "key"), name="arm_key"),
        ),
        migrations.AddConstraint(
            model_name="alert",
            constraint=models.UniqueConstraint(fields=("experiment", "key"), name="alert_once"),
        ),
        migrations.AddConstraint(
            model_name="importedfile",
            constraint=models.UniqueConstraint(fields=("experiment", "digest"), name="file_once"),
        ),
        migrations.AddConstraint(
            model_name="metric",
            constraint=models.UniqueConstraint(fields=("experiment", "key"), name="metric_key"),
        ),
        migrations.AddConstraint(
            model_name="crossing",
            constraint=models.UniqueConstraint(
                fields=("phase", "metric", "bucket", "variant"), name="one_crossing"
            ),
        ),
        migrations.AddConstraint(
            model_name="item",
            constraint=models.UniqueConstraint(fields=("project", "key"), name="item_key"),
        ),
        migrations.AddConstraint(
            model_name="experiment",
            constraint=models.UniqueConstraint(fields=("project", "key"), name="experiment_key"),
        ),
        migrations.AddConstraint(
            model_name="experiment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "holdout"), ("state", "running")),
                fields=("project",),
                name="one_running_holdout",
            ),
        ),
        migrations.AddIndex(
            model_name="exclusion",
            index=models.Index(fields=["unit", "project"], name="experiments_unit_6a3b4a_idx"),
        ),
        migrations.AddConstraint(
            model_name="phase",
            constraint=models.UniqueConstraint(
                condition=models.Q(("rollout", None)), fields=("experiment",), name="one_test_phase"
            ),
        ),
        migrations.AddConstraint(
            model_name="savedmetric",
            constraint=models.UniqueConstraint(fields=("project", "key"), name="saved_metric_key"),
        ),
        migrations.AddConstraint(
            model_name="series",
            constraint=models.UniqueConstraint(fields=("phase", "metric"), name="series_metric"),
        ),
    ]
