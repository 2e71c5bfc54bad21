"""The stored estimates of the luck of learning."""

from django.db import models

from experiments.models.phase import Phase


class Luck(models.Model):
    """The variance that learning adds to one bucket's mean of one metric."""

    phase = models.ForeignKey(Phase, models.CASCADE, related_name="luck", db_index=False)
    bucket = models.CharField(max_length=100)
    metric = models.CharField(max_length=100)
    variance = models.FloatField()
    basis = models.TextField(help_text="The policy, series and traffic that it is valid for.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["phase", "bucket", "metric"], name="one_luck")
        ]

    def __str__(self) -> str:
        return f"{self.metric}: {self.bucket}"
