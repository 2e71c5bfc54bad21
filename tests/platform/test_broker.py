"""kombu has no public hooks for what our transport changes, so its private ones are pinned."""

import inspect

import pytest
from kombu.transport import pgmq

from manyarms.broker import DatabaseChannel, DatabaseTransport

HOOKS = [
    (DatabaseChannel, "_new_queue", ["queue", "kwargs"]),
    (DatabaseChannel, "_maybe_enable_notify", ["queue", "queue_name"]),
    (DatabaseChannel, "_size", ["queue"]),
    (DatabaseTransport, "_create_pgmq_client", []),
    (DatabaseTransport, "_get_notify_waiter", []),
]


@pytest.mark.parametrize(("ours", "name", "parameters"), HOOKS)
def test_kombu_still_has_and_calls_each_method_that_we_override(ours, name, parameters):
    (theirs,) = ours.__bases__
    assert list(inspect.signature(getattr(theirs, name)).parameters) == ["self", *parameters]
    source = inspect.getsource(pgmq) + inspect.getsource(pgmq.virtual.base)
    assert f".{name}(" in source


def test_no_other_private_method_is_overridden():
    private = {
        (kind, name)
        for kind in (DatabaseChannel, DatabaseTransport)
        for name, member in vars(kind).items()
        if name.startswith("_") and inspect.isfunction(member)
    }
    assert private == {(kind, name) for kind, name, _ in HOOKS}


def test_kombu_still_has_the_private_names_that_the_overrides_use():
    assert list(inspect.signature(pgmq._NotifyWaiter).parameters)[:1] != []
    assert all(map(callable, (pgmq.Channel._queue_name, pgmq.Transport._register_notify_queue)))
    source = inspect.getsource(pgmq.Transport)
    assert "self._notify_waiter" in source
    assert "self._pgmq_client" in source
