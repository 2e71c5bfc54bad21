"""Trained versions of `model` buckets, and the verdicts of `interleave` buckets."""

from django.db import models
from django.utils import timezone

from experiments.models.experiment import Bucket


class RankerVersion(models.Model):
    class State(models.TextChoices):
        SERVING = "serving"
        REPLACED = "replaced"
        REJECTED = "rejected"

    class Layers(models.TextChoices):
        ALL = "all"
        UPPER = "upper"

    bucket = models.ForeignKey(Bucket, models.CASCADE, related_name="versions", db_index=False)
    number = models.IntegerField()
    state = models.CharField(max_length=10, choices=State)
    layers = models.CharField(max_length=10, choices=Layers)
    target = models.JSONField(help_text="See ranking.targets.Target.")
    # Only the version in service keeps its network, and the embedding that it was trained on.
    data = models.BinaryField(default=b"")
    embedding = models.ForeignKey(
        "items.Version", models.RESTRICT, null=True, blank=True, related_name="+"
    )
    figures = models.JSONField(help_text="See ranking.shapes.HeldOut.")
    rows = models.IntegerField(help_text="The impressions that it was trained on.")
    learnt_until = models.DateTimeField(help_text="Later showings were held out.")
    read_until = models.DateTimeField(help_text="Later showings were still open.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        app_label = "ranking"
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["bucket", "number"], name="ranker_version_once"),
            models.UniqueConstraint(
                fields=["bucket"], condition=models.Q(state="serving"), name="one_serving_ranker"
            ),
        ]

    def __str__(self) -> str:
        return f"version {self.number}"


class Interleaving(models.Model):
    bucket = models.OneToOneField(Bucket, models.CASCADE, primary_key=True, related_name="+")
    question = models.JSONField(help_text="The lists and the metric. A change drops `decided`.")
    data = models.JSONField(help_text="See ranking.shapes.Preference.")
    computed_at = models.DateTimeField()
    rest_until = models.DateTimeField()

    class Meta:
        app_label = "ranking"

    def __str__(self) -> str:
        return f"interleaving in bucket {self.pk}"
