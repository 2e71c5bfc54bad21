"""Fixtures for the tests of teams and reports."""

import httpcore
import pytest
from django.test import Client

from experiments.core.audit import COMMAND_LINE
from experiments.models import Project
from experiments.reports import outbound
from experiments.services.experiments import experiment_create
from experiments.services.keys import key_create
from experiments.services.lifecycle import experiment_start
from experiments.worker import tasks
from tests.support.mailbox import Mailbox
from tests.support.people import client_of, member

__all__ = ["admin", "api", "experiment", "mailbox", "network", "project"]


def send_all():
    """What beat has the workers do every few seconds."""
    for channel in ("email", "webhook"):
        tasks.send(channel)


def running(project, key="headline", **fields):
    data = {"key": key, "arms": [{"key": "a"}, {"key": "b"}], **fields}
    made = experiment_create(project=project, data=data, actor=COMMAND_LINE)
    experiment_start(experiment=made, actor=COMMAND_LINE)
    made.refresh_from_db()
    return made


class Api:
    def __init__(self, project, kind="admin"):
        secret = key_create(project=project, kind=kind)[1]
        self.client = Client(headers={"Authorization": f"Bearer {secret}"})

    def __call__(self, method, path, **body):
        send = getattr(self.client, method.lower())
        options = {} if method == "GET" else {"content_type": "application/json"}
        return send(f"/api/v1/{path}", body, **options)


class FakeNetwork(httpcore.NetworkBackend):
    """A resolver and a transport that open no socket."""

    def __init__(self):
        self.answers, self.statuses = [["8.8.8.8"]], [200]
        self.dialled, self.written, self.tls_names = [], [], []

    def resolve(self, host, port):
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]

    def connect_tcp(self, host, port, *_, **__):
        self.dialled.append(host)
        self.written.append(b"")
        status = self.statuses.pop(0) if len(self.statuses) > 1 else self.statuses[0]
        if isinstance(status, Exception):
            raise status
        return _Stream(self, f"HTTP/1.1 {status} X\r\nLocation: /elsewhere\r\n\r\n".encode())


class _Stream(httpcore.MockStream):
    def __init__(self, network, reply):
        super().__init__([reply])
        self.network = network

    def write(self, buffer, timeout=None):
        self.network.written[-1] += buffer

    def start_tls(self, ssl_context, server_hostname=None, timeout=None):
        self.network.tls_names.append(server_hostname)
        return self


@pytest.fixture(autouse=True)
def network(monkeypatch):
    """No test in this process can reach a real webhook."""
    fake = FakeNetwork()
    monkeypatch.setattr(outbound, "resolve", fake.resolve)
    monkeypatch.setattr(outbound, "network", fake)
    return fake


@pytest.fixture
def mailbox(settings):
    with Mailbox() as mailbox:
        mailbox.serve(settings)
        yield mailbox


@pytest.fixture
def project(db):
    return Project.objects.create(key="news", name="Newsroom")


@pytest.fixture
def admin(project):
    """A signed-in client, with its `user`."""
    user = member(project)
    client = client_of(user)
    client.user = user
    return client


@pytest.fixture
def api(project):
    return Api(project)


@pytest.fixture
def experiment(project):
    return running(project)
