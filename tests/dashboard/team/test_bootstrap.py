from datetime import timedelta

import pytest
import time_machine
from django.test import Client
from django.utils import timezone

from experiments.models.access import SignInLink
from experiments.services.bootstrap import default_project, first_admin, sign_in_link

pytestmark = pytest.mark.django_db


def signs_in(link):
    client = Client()
    client.get(link)
    return "_auth_user_id" in client.session


def test_the_first_admin_runs_the_default_project_and_has_no_password():
    sign_in_link()
    sign_in_link()
    (membership,) = default_project().memberships.all()
    assert (membership.user, membership.role) == (first_admin(), "admin")
    assert not membership.user.has_usable_password()


def test_a_sign_in_link_works_once():
    link = sign_in_link()
    assert link.rsplit("/")[-1] not in str(list(SignInLink.objects.values()))
    assert [signs_in(link), signs_in(link)] == [True, False]


def test_a_sign_in_link_expires():
    link = sign_in_link()
    with time_machine.travel(timezone.now() + timedelta(hours=25)):
        assert not signs_in(link)
