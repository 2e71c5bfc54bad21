"""For Django sites: `request.experiments`, and the `{% assign %}` tag. See docs/sdk-python.md."""

import re
import secrets
from functools import cache, cached_property
from typing import Any, Final

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponseBase
from django.utils.cache import patch_cache_control, patch_vary_headers
from django.utils.deprecation import MiddlewareMixin

from manyarms_sdk.client import Client
from manyarms_sdk.questions import Unit
from manyarms_sdk.targeting import Attributes
from manyarms_sdk.wire import Assignment, Decision

COOKIE: Final = "manyarms_visitor"
_COOKIE_SECONDS: Final = 365 * 24 * 3600
# Anything else is ignored, or a visitor could pass for a user by writing their id in the cookie.
_VISITOR: Final = re.compile(r"visitor-[0-9a-f]{32}")


@cache
def get_client() -> Client:
    """The process's client, from the MANYARMS setting: a client, or the arguments for one."""
    given = getattr(settings, "MANYARMS", None)
    if isinstance(given, Client):
        return given
    try:
        return Client(**given)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f'Set MANYARMS = {{"url": …, "key": …}}. {error}') from None


@receiver(setting_changed)
def _forget_client(*, setting: str, **_: object) -> None:
    if setting == "MANYARMS":
        get_client.cache_clear()


class Visitor:
    """The client's methods, for whoever made this request."""

    def __init__(self, request: HttpRequest) -> None:
        self.attributes: dict[str, Any] = {}
        self._request = request
        given = request.COOKIES.get(COOKIE, "")
        self._cookie = self._received = given if _VISITOR.fullmatch(given) else None

    @cached_property
    def unit(self) -> Unit:
        """The user's primary key, or else an id kept in a cookie. Signing in joins the two."""
        user = getattr(self._request, "user", None)
        if user is not None and user.is_authenticated:
            # Dropping the cookie keeps the next person at this browser apart from this one.
            if self._cookie is None or get_client().alias(str(user.pk), self._cookie):
                self._cookie = None
                return str(user.pk)
        elif self._cookie is None:
            self._cookie = f"visitor-{secrets.token_hex(16)}"
        return self._cookie

    def assign(
        self, experiment: str, attributes: Attributes | None = None, default: str | None = None
    ) -> Assignment:
        return get_client().assign(experiment, self.unit, self._with(attributes), default)

    def decide(
        self, experiment: str, attributes: Attributes | None = None, **options: Any
    ) -> Decision:
        return get_client().decide(experiment, self.unit, self._with(attributes), **options)

    def track(self, name: str, **fields: Any) -> None:
        get_client().track(name, self.unit, **fields)

    def reward(
        self, decision: Decision | str | None, arm: Unit | None = None, **fields: Any
    ) -> None:
        get_client().reward(decision, self.unit, arm, **fields)

    def mark(self, response: HttpResponseBase) -> None:
        """Keep the visitor's id, and keep a page made for one person out of shared caches."""
        if "unit" not in vars(self):
            return
        patch_vary_headers(response, ["Cookie"])
        patch_cache_control(response, private=True)
        if self._cookie is None and self._received:
            response.delete_cookie(COOKIE, samesite="Lax")
        elif self._cookie and self._cookie != self._received:
            secure = self._request.is_secure()
            response.set_cookie(
                COOKIE, self._cookie, _COOKIE_SECONDS, secure=secure, httponly=True, samesite="Lax"
            )

    def _with(self, attributes: Attributes | None) -> Attributes:
        return {**self.attributes, **(attributes or {})}


class ExperimentsMiddleware(MiddlewareMixin):
    """Goes after AuthenticationMiddleware."""

    def __init__(self, get_response: Any) -> None:
        super().__init__(get_response)
        get_client()  # A bad setting should stop the site's start, not its first visitor.

    def process_request(self, request: HttpRequest) -> None:
        vars(request)["experiments"] = Visitor(request)

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        vars(request)["experiments"].mark(response)
        return response
