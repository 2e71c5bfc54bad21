"""`Authorization: Bearer KEY` for the management API."""

from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, NotAuthenticated
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from experiments.core.audit import Actor
from experiments.models import ApiKey, Project
from experiments.services.keys import key_of


class KeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[AnonymousUser, ApiKey] | None:
        header = request.headers.get("Authorization")
        if not header:
            return None
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise AuthenticationFailed("Send the key as `Authorization: Bearer KEY`.")
        key = key_of(secret.strip())
        if key is None:
            raise AuthenticationFailed("The key in `Authorization` is unknown or was revoked.")
        return AnonymousUser(), key

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class IsAdminKey(BasePermission):
    message = "This needs an admin key in `Authorization`."

    def has_permission(self, request: Request, view: object) -> bool:
        return _key(request).kind == ApiKey.Kind.ADMIN


def project_of(request: Request) -> Project:
    return _key(request).project


def actor_of(request: Request) -> Actor:
    return Actor.of_key(_key(request))


def _key(request: Request) -> ApiKey:
    if not isinstance(request.auth, ApiKey):
        raise NotAuthenticated("Send a key as `Authorization: Bearer KEY`.")
    return request.auth
