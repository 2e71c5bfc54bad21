"""A cast of users for tests."""

from allauth.account.models import EmailAddress
from django.contrib.auth.models import User
from django.test import Client

from experiments.models.access import Membership

PASSWORD = "four plain words here"


def person(email):
    user = User.objects.create_user(username=email, email=email, password=PASSWORD)
    EmailAddress.objects.create(user=user, email=email, primary=True, verified=True)
    return user


def member(project, role="admin", email=None):
    user = person(email or f"{role}@{project.key}.example.com")
    Membership.objects.create(project=project, user=user, role=role)
    return user


def client_of(user):
    client = Client()
    client.force_login(user)
    return client
