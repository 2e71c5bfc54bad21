"""What the settings pages share: forms that call a service, and secrets shown once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.forms import BaseForm
from django.http import HttpRequest, QueryDict


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


@contextmanager
def errors_to(form: BaseForm) -> Iterator[None]:
    """Put a service's refusal beside the field that it names."""
    try:
        yield
    except ValidationError as error:
        named = error.message_dict if hasattr(error, "error_dict") else {"": error.messages}
        for name, problems in named.items():
            form.add_error(name if name in form.fields else None, ValidationError(problems))


@contextmanager
def announcing(request: HttpRequest, success: str) -> Iterator[None]:
    """Tell the next page how a button's action went."""
    try:
        yield
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
    else:
        messages.success(request, success)


def show_once(request: HttpRequest, path: str, **secret: str) -> None:
    """Carry a secret over a redirect to `path`, so that a reload does not make another."""
    request.session[f"once:{path}"] = secret


def shown_once(request: HttpRequest) -> Any:
    return request.session.pop(f"once:{request.path}", None)
