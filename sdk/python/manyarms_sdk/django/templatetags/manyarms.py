"""{% load manyarms %} {% assign "headline" default="a" country=country as headline %}"""

from typing import Any

from django import template
from django.core.exceptions import ImproperlyConfigured

from manyarms_sdk.django import Visitor
from manyarms_sdk.wire import Assignment

register = template.Library()


@register.simple_tag(takes_context=True)
def assign(
    context: template.Context, experiment: str, default: str | None = None, **attributes: Any
) -> Assignment:
    visitor = getattr(getattr(context, "request", None), "experiments", None)
    if not isinstance(visitor, Visitor):
        raise ImproperlyConfigured(
            "{% assign %} needs ExperimentsMiddleware, and a template rendered with its request."
        )
    return visitor.assign(experiment, attributes, default)
