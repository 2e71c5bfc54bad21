"""What the measuring jobs keep. Pages, emails and the API read these, never the logs."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.utils import timezone

from experiments.models.phase import Phase


class Series(models.Model):
    """The sums of one metric in one phase. A rebuild retires it and fills a new one."""

    # Null once retired: its rows are then swept in the background.
    phase = models.ForeignKey(Phase, models.SET_NULL, null=True, related_name="series")
    metric = models.CharField(max_length=100)
    definition = models.JSONField()
    cap = models.FloatField(null=True, blank=True)
    # Of showings: those before `closed_until` are in their units' rows.
    closed_until = models.DateTimeField()
    next_close_at = models.DateTimeField(null=True, blank=True, db_index=True)
    units_to_build = models.BigIntegerField(default=0)
    units_built = models.BigIntegerField(default=0)
    # The phase's counts of these requests, as far as this series has answered them.
    rebuilds = models.BigIntegerField(default=0)
    refreshes = models.BigIntegerField(default=0)
    heavy_units = ArrayField(models.TextField(), default=list, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["phase", "metric"], name="series_metric")]

    def __str__(self) -> str:
        return self.metric

    @property
    def built(self) -> bool:
        return self.units_built >= self.units_to_build


class Result(models.Model):
    phase = models.OneToOneField(Phase, models.CASCADE, primary_key=True, related_name="result")
    data = models.JSONField(null=True, blank=True, help_text="See measuring.shapes.Results.")
    summary = models.JSONField(null=True, blank=True, help_text="See measuring.shapes.Summary.")
    error = models.TextField(blank=True, help_text="Why the last attempt failed.")
    computed_at = models.DateTimeField(null=True, blank=True)
    # Null while nothing has changed and no window is open.
    due_at = models.DateTimeField(null=True, blank=True, db_index=True)
    # Costly results are computed less often.
    rest_until = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"result of phase {self.pk}"


class Crossing(models.Model):
    """The latest time that a comparison crossed its boundary. See `results.crossings`."""

    phase = models.ForeignKey(Phase, models.CASCADE, related_name="crossings")
    metric = models.CharField(max_length=100)
    bucket = models.CharField(max_length=100, blank=True, help_text="Empty between buckets.")
    variant = models.TextField()
    figures = models.JSONField(help_text="See measuring.shapes.Decided.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["phase", "metric", "bucket", "variant"], name="one_crossing"
            )
        ]

    def __str__(self) -> str:
        return f"{self.metric}: {self.variant}"


class Point(models.Model):
    """Results as they stood at one time, for the charts. Old points are thinned."""

    phase = models.ForeignKey(Phase, models.CASCADE, related_name="points")
    at = models.DateTimeField()
    data = models.JSONField(help_text="See measuring.shapes.Moment.")

    class Meta:
        ordering = ["at"]

    def __str__(self) -> str:
        return self.at.isoformat()
