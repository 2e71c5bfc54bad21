"""The guard on webhooks. The resolver and the transport are both fakes."""

from ipaddress import ip_network
from itertools import count

import httpcore
import pytest

from experiments.core.delivery_errors import NotDelivered, Undeliverable
from experiments.reports import outbound

PUBLIC = "8.8.8.8"
PRIVATE = [
    *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("169.254.0.7", "192.0.0.100", "224.0.0.1", "255.255.255.255"),
    *("::", "::1", "fd00::1", "fe80::1%2", "fec0::1", "ff0e::1"),
    *("::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::"),
]


def post():
    return outbound.post("https://hooks.example.com/x", {}, b"{}")


@pytest.mark.parametrize("address", PRIVATE)
def test_a_name_with_any_private_address_is_never_dialled(network, address):
    network.answers = [[PUBLIC, address]]
    with pytest.raises(Undeliverable, match="private"):
        post()
    assert network.dialled == []


def test_the_address_that_was_checked_is_the_one_dialled(network):
    network.answers = [[PUBLIC], ["10.1.2.3"]]
    assert post() == 200
    assert (network.dialled, network.tls_names) == ([PUBLIC], ["hooks.example.com"])
    with pytest.raises(Undeliverable):
        post()
    assert network.dialled == [PUBLIC]


def test_the_next_address_is_tried_when_one_is_down(network):
    network.answers = [["64:ff9b::808:808", PUBLIC]]
    network.statuses = [httpcore.ConnectError(), 204]
    assert (post(), len(network.dialled)) == (204, 2)


def test_only_the_allowed_network_is_let_through(network, settings):
    settings.WEBHOOK_ALLOW = [ip_network("10.1.0.0/16")]
    network.answers = [["10.1.2.3"], ["10.2.0.1"]]
    assert post() == 200
    with pytest.raises(Undeliverable):
        post()


def test_one_deadline_covers_the_whole_call(monkeypatch):
    ticks = count(step=outbound.SECONDS / 3)
    monkeypatch.setattr(outbound, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    with pytest.raises(NotDelivered, match="did not answer within"):
        post()


@pytest.mark.parametrize(
    "url",
    [
        *("http://10.1.2.3/x", "http://[::1]/", "http://LOCALHOST:8000", "ftp://example.com"),
        *("https://a:b@example.com", "https://", "https://example.com:99999", "https://[x"),
        *("https://example.com/\r\nX: y", "https://xn--/", "example.com"),
    ],
)
def test_a_plainly_bad_address_is_refused_when_it_is_added(api, network, url):
    reply = api("POST", "webhooks", url=url)
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (400, "url")
