"""The stored data of recall channels."""

from django.db import models

from experiments.models.embeddings import Artifact
from experiments.models.project import Project


class StoredIndex(models.Model):
    """The latest retrieval index built from one recipe, shared by the buckets that want it."""

    project = models.ForeignKey(
        Project, models.CASCADE, related_name="stored_indexes", db_index=False
    )
    recipe = models.JSONField()
    artifact = models.ForeignKey(Artifact, models.PROTECT, null=True, blank=True, related_name="+")
    read_to = models.DateTimeField(null=True, blank=True, help_text="Its items' latest change.")
    inputs = models.JSONField(default=list, help_text="Differs when there is anything new.")
    figures = models.JSONField(default=dict)
    built_at = models.DateTimeField(null=True, blank=True)
    due_at = models.DateTimeField(null=True, blank=True, help_text="Null means at once.")
    progress = models.FloatField(null=True, blank=True, help_text="While it is being built.")
    error = models.TextField(blank=True)

    class Meta:
        app_label = "recall"
        db_table = "recall_shelf"
        constraints = [models.UniqueConstraint(fields=["project", "recipe"], name="shelf_recipe")]

    def __str__(self) -> str:
        return f"retrieval index {self.pk}"
