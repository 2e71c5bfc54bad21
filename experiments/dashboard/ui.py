"""The template library `ui`: the parts and number formats that all pages share."""

import json
from collections.abc import Sequence
from typing import Any

from django import template
from django.core.paginator import Page
from django.forms import BaseForm, BoundField
from django.templatetags.static import static
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from experiments.dashboard import figures, library
from experiments.dashboard.charts.theme import PAGE, Spec, themed

register = template.Library()

for _format in (
    figures.number,
    figures.percent,
    figures.share,
    figures.chance,
    figures.lift,
    figures.duration,
    figures.moment,
):
    register.filter(_format)

NOTICES = {"success": ("good", "check"), "warning": ("warn", "alert"), "error": ("bad", "alert")}


@register.filter
def span(ends: Sequence[float] | None, style: str = "number") -> str:
    """An interval, with each end written by the filter that `style` names."""
    return figures.span(ends, register.filters[style])


@register.simple_tag
def icon(name: str) -> SafeString:
    sprite = static("manyarms/icons.svg")
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name
    )


@register.simple_tag(takes_context=True)
def nav_link(context: template.Context, name: str, label: str, symbol: str) -> SafeString:
    """A link to one of the project's pages, marked as current on that page and those below it."""
    url = reverse(name, kwargs={"project": context["project"].key})
    current = f"{context['request'].path}/".startswith(f"{url}/")
    return format_html(
        '<a class="nav-link" href="{}"{}>{}<span>{}</span></a>',
        url,
        SafeString(' aria-current="page"' if current else ""),
        icon(symbol),
        label,
    )


@register.simple_tag
def notice(text: object, level: str = "info") -> SafeString:
    tone, symbol = NOTICES.get(level, ("info", "info"))
    role = "alert" if level == "error" else "status"
    return format_html(
        '<div class="notice {}" role="{}">{}<div>{}</div></div>', tone, role, icon(symbol), text
    )


@register.simple_tag
def chart(spec: Spec, name: str, description: str) -> SafeString:
    """`name` is unique on the page, and `description` is what a screen reader says."""
    return format_html(
        '<div class="chart" id="chart-{}" role="img" aria-label="{}" data-library="/{}" '
        'data-spec="{}"><svg width="1" height="{}"></svg></div>',
        name,
        description,
        library.PATH,
        json.dumps(themed(spec, PAGE), separators=(",", ":")),
        # The empty drawing holds the chart's place, so the page does not jump.
        spec["height"],
    )


@register.inclusion_tag("components/field.html")
def field(bound: BoundField) -> dict[str, Any]:
    return {"field": bound}


@register.inclusion_tag("components/fields.html")
def fields(form: BaseForm) -> dict[str, Any]:
    return {"form": form}


@register.inclusion_tag("components/copyable.html")
def copyable(text: str) -> dict[str, Any]:
    return {"text": text}


@register.inclusion_tag("components/pages.html", takes_context=True)
def pages(context: template.Context, page: "Page[Any]") -> dict[str, Any]:
    return {"page": page, "request": context["request"]}
