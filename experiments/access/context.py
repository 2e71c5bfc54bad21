from typing import Any

from django.contrib.auth.models import User
from django.http import HttpRequest

from experiments.access.guards import projects_of
from experiments.access.models import Role


def access(request: HttpRequest) -> dict[str, Any]:
    """What every template may ask about the visitor."""
    user = getattr(request, "user", None)
    if not isinstance(user, User):
        return {}
    context: dict[str, Any] = {"projects": projects_of(user)}
    if membership := getattr(request, "membership", None):
        context["project"] = membership.project
        context["can_edit"] = membership.allows(Role.EDITOR)
        context["is_admin"] = membership.allows(Role.ADMIN)
    return context
