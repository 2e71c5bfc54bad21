"""A person's own account. An address counts as verified only on a sign-in provider's word."""

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction

from experiments.access.tokens import new_token
from experiments.access.validators import clean_address
from experiments.core.audit import Actor, audit
from experiments.models.access import Invitation
from experiments.services.projects import projects_of


@transaction.atomic
def user_create(*, email: str, password: str) -> User:
    user = User.objects.create_user(username=new_token(), password=password)
    _give_address(user, email)
    return user


def uses_single_sign_on(user: User) -> bool:
    return bool(SocialAccount.objects.filter(user=user).exists())


@transaction.atomic
def user_set_email(*, user: User, email: str) -> None:
    email, before, actor = clean_address(email), user.email, Actor.of_user(user)
    if email == before:
        return
    # Otherwise they could take a colleague's address and keep their own way in.
    if uses_single_sign_on(user):
        raise ValidationError({"email": "Your address comes from your sign-in provider."})
    _give_address(user, email)
    for project in projects_of(user):
        Invitation.objects.filter(project=project, invited_by=actor.label).update(invited_by=email)
        audit(
            actor=actor,
            action="member.updated",
            project=project,
            target=email,
            before={"email": before},
            after={"email": email},
        )


def _give_address(user: User, email: str) -> None:
    user.email = email
    if User.objects.filter(email=email).exists():
        raise ValidationError({"email": "Another account has that address."})
    user.save(update_fields=["email"])
    EmailAddress.objects.filter(user=user).delete()
    EmailAddress.objects.create(user=user, email=email, primary=True)
