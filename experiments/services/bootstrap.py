"""What the command line needs on a new installation."""

from datetime import timedelta

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from experiments.access.tokens import digest_of, new_token
from experiments.core.links import link_to
from experiments.models import Project
from experiments.models.access import Membership, Role, SignInLink

LINK_LIFE = timedelta(hours=24)


def default_project() -> Project:
    return Project.objects.get_or_create(key="default", defaults={"name": "My project"})[0]


@transaction.atomic
def first_admin() -> User:
    """The person who runs the installation. They start with no password and no address."""
    user, created = User.objects.get_or_create(
        username="admin", defaults={"password": make_password(None)}
    )
    if created:
        Membership.objects.create(project=default_project(), user=user, role=Role.ADMIN)
    return user


def sign_in_link(user: User | None = None) -> str:
    """A link that signs `user`, or else the first admin, in once."""
    now, token = timezone.now(), new_token()
    SignInLink.objects.filter(expires_at__lte=now).delete()
    SignInLink.objects.create(
        user=user or first_admin(), digest=digest_of(token), expires_at=now + LINK_LIFE
    )
    return link_to("sign-in-link", token=token)
