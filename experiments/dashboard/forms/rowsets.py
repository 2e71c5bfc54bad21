"""A list of rows on a page, and the list of plain values that it stands for."""

import re
from typing import Any

from django import forms
from django.http import QueryDict

from experiments.core.errors import Refused
from experiments.dashboard.forms.rows import Row
from experiments.models import Project


class RowSet:
    def __init__(
        self,
        name: str,
        row: type[Row],
        stored: list[dict[str, Any]],
        data: QueryDict | None,
        project: Project,
    ) -> None:
        self.name, self.stored = name, stored
        self.refusal = ""
        factory = forms.formset_factory(
            row, extra=0, can_delete=True, max_num=200, absolute_max=300, validate_max=True
        )
        initial = [row.initial_of(one) for one in stored]
        self.formset: Any = factory(
            data, initial=initial, prefix=name, form_kwargs={"project": project}
        )

    def kept(self) -> list[tuple[Row, dict[str, Any]]]:
        """Each row that was neither removed nor left blank, with what it was before."""
        return [
            (form, self.stored[index] if index < len(self.stored) else {})
            for index, form in enumerate(self.formset.forms)
            if form not in self.formset.deleted_forms
            and (index < len(self.stored) or form.has_changed())
        ]

    def values(self) -> list[dict[str, Any]]:
        """The rows as plain values. An untouched one is as stored, whatever a field would round."""
        return [
            form.value(stored) if form.has_changed() else stored for form, stored in self.kept()
        ]

    def refuse(self, error: Refused) -> None:
        match = re.search(r"\[(\d+)\](?:\.policy)?(?:\.(\w+))?", error.field)
        kept = self.kept()
        if match and int(match[1]) < len(kept):
            field = {"value": "operand", "saved": "kind"}.get(match[2], match[2])
            kept[int(match[1])][0].refuse(Refused("", error.message), field)
        else:
            self.refusal = error.message
