"""Read the audit log."""

import json
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from experiments.models import Change, Project


class Difference(NamedTuple):
    name: str
    before: str | None
    after: str | None


def changes_of(project: Project, search: str = "") -> QuerySet[Change]:
    changes = project.changes.all()
    for word in search.replace("\0", "").split()[:10]:
        changes = changes.filter(
            Q(actor__icontains=word) | Q(action__icontains=word) | Q(target__icontains=word)
        )
    return changes


def differences(change: Change) -> list[Difference]:
    before, after = _fields(change.before), _fields(change.after)
    return [
        Difference(name.replace("_", " "), _shown(before, name), _shown(after, name))
        for name in before | after
    ]


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {} if value is None else {"value": value}


def _shown(fields: dict[str, Any], name: str) -> str | None:
    if name not in fields:
        return None
    value = fields[name]
    if value in (None, "", [], {}):
        return "none"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
