"""Finding experiments."""

from typing import Any

from django.db.models import OuterRef, Q, QuerySet, Subquery

from experiments.models import Project, Result


def search(
    project: Project, words: str = "", state: str = "", *, archived: bool = False
) -> QuerySet[Any]:
    """Newest first, each with the stored `summary` of its test."""
    found = project.experiments.filter(archived_at__isnull=not archived)
    for word in words.replace("\0", "").split()[:10]:
        texts = ("key", "name", "description", "notes")
        found = found.filter(Q.create([(f"{f}__icontains", word) for f in texts], Q.OR))
    stored = Result.objects.filter(phase__experiment=OuterRef("pk"), phase__rollout=None)
    found = found.filter(state=state) if state else found
    return found.annotate(summary=Subquery(stored.values("summary"))).order_by("-id")
