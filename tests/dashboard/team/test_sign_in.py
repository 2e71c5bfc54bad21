import re
from datetime import timedelta

import pytest
import time_machine
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone
from django.views.defaults import server_error

from experiments.models.reports import Delivery
from experiments.services.bootstrap import first_admin, sign_in_link
from tests.support.mailbox import text_of
from tests.support.people import PASSWORD, client_of, person
from tests.support.team import send_all

pytestmark = pytest.mark.django_db


def test_nobody_can_sign_up_uninvited(client):
    reply = client.post("/accounts/signup/", {"email": "a@example.com", "password1": PASSWORD})
    assert "By invitation only" in reply.text
    assert not User.objects.exists()


def test_a_password_signs_in_whatever_the_case_of_the_address(client):
    person("ana@example.com")
    client.post("/accounts/login/", {"login": "Ana@Example.com", "password": PASSWORD})
    assert "_auth_user_id" in client.session


@pytest.mark.parametrize("path", ["/accounts/login/", "/nowhere"])
def test_pages_allow_no_inline_or_foreign_script(client, path):
    policy = client.get(path).headers["Content-Security-Policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


NEW = "five other words for it"


def signs_in(email, password=PASSWORD, address="127.0.0.1"):
    client = Client(REMOTE_ADDR=address)
    client.post("/accounts/login/", {"login": email, "password": password})
    return "_auth_user_id" in client.session


def test_five_wrong_passwords_from_anywhere_lock_an_account_for_five_minutes():
    person("ana@example.com"), person("bo@example.com")
    with time_machine.travel(timezone.now(), tick=False) as clock:
        for attempt in range(5):
            assert not signs_in("ana@example.com", "wrong", f"192.0.2.{attempt}")
        assert not signs_in("ana@example.com")
        assert signs_in("bo@example.com")
        clock.shift(timedelta(minutes=6))
        assert signs_in("ana@example.com")


def test_one_address_cannot_try_many_accounts():
    person("ana@example.com")
    with time_machine.travel(timezone.now(), tick=False):
        for attempt in range(10):
            signs_in(f"guess{attempt}@example.com", address="192.0.2.1")
        assert not signs_in("ana@example.com", address="192.0.2.1")
        assert signs_in("ana@example.com", address="192.0.2.2")


def test_a_reset_link_works_once_and_ends_other_sessions(client, mailbox, settings):
    elsewhere = client_of(person("ana@example.com"))
    replies = [
        client.post("/accounts/password/reset/", {"email": email}, follow=True)
        for email in ("ana@example.com", "nobody@example.com")
    ]
    assert all("If that address has an account" in reply.text for reply in replies)
    send_all()
    (message,) = mailbox.messages
    link = re.search(r"http\S+", text_of(message))[0]
    assert link.startswith(settings.SITE_URL)
    assert not Delivery.objects.get().body

    client.post(client.get(link).url, {"password1": NEW, "password2": NEW})
    assert signs_in("ana@example.com", NEW)
    assert not signs_in("ana@example.com")
    assert elsewhere.get("/account").status_code == 302
    assert "has been used" in Client().get(link, follow=True).text


def test_without_smtp_no_reset_link_is_kept_and_a_sign_in_link_does_its_job(client):
    ana = person("ana@example.com")
    assert "manyarms link --email" in client.get("/accounts/password/reset/").text
    client.post("/accounts/password/reset/", {"email": ana.email})
    assert not Delivery.objects.exists()
    client.get(sign_in_link(ana))
    client.post("/account", {"email": ana.email, "password": NEW})
    assert signs_in(ana.email, NEW)


def test_the_first_admin_gives_themselves_an_address_and_a_password():
    client_of(first_admin()).post("/account", {"email": "Me@example.com", "password": NEW})
    assert signs_in("me@example.com", NEW)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"password": NEW, "current": "wrong"}, "not your current password"),
        ({"password": "short"}, "too short"),
        ({"email": "bo@example.com", "password": NEW}, "Another account has that address"),
    ],
)
def test_a_bad_change_to_an_account_changes_nothing(change, error):
    ana, _ = person("ana@example.com"), person("bo@example.com")
    reply = client_of(ana).post("/account", {"email": ana.email, "current": PASSWORD} | change)
    assert error in reply.text
    assert signs_in("ana@example.com")


def test_a_stale_form_and_a_server_error_each_get_a_page(rf):
    reply = Client(enforce_csrf_checks=True).post("/accounts/login/")
    assert (reply.status_code, "out of date" in reply.text) == (403, True)
    assert "Something went wrong" in server_error(rf.get("/")).text
