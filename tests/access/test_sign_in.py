import pytest
from django.contrib.auth.models import User

from tests.support.people import PASSWORD, person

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
