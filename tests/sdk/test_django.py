import asyncio
from types import SimpleNamespace

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.template import Engine, RequestContext

from manyarms_sdk.django import COOKIE, ExperimentsMiddleware
from manyarms_sdk.testing import FakeAsyncClient, FakeClient

TEMPLATE = Engine(libraries={"manyarms": "manyarms_sdk.django.templatetags.manyarms"}).from_string(
    '{% load manyarms %}{% assign "headline" default="a" as h %}{{ h.arm }} {{ h.payload }}'
)


@pytest.fixture
def fake(settings):
    settings.MANYARMS = FakeClient({"headline": "b", "feed": ["x", "y", "z"]}, {"b": "<b>"})
    return settings.MANYARMS


def page(request):
    return HttpResponse(TEMPLATE.render(RequestContext(request)))


@pytest.fixture
def visit(rf):
    def visit(view=page, cookie=None, user=None):
        request = rf.get("/", headers={"Cookie": f"{COOKIE}={cookie}"} if cookie else {})
        request.user = SimpleNamespace(is_authenticated=user is not None, pk=user)
        return ExperimentsMiddleware(view)(request)

    return visit


def test_a_visitor_keeps_one_id_and_gets_a_private_page(fake, visit):
    response = visit()
    assert response.text == "b &lt;b&gt;"
    assert (response["Cache-Control"], response["Vary"]) == ("private", "Cookie")
    visitor = response.cookies[COOKIE].value
    assert not visit(cookie=visitor).cookies
    assert fake.exposures == [("headline", visitor)] * 2


def test_a_page_without_experiments_is_left_alone(fake, visit):
    response = visit(lambda request: HttpResponse())
    assert not response.cookies
    assert "Vary" not in response


def test_signing_in_joins_the_visitor_to_the_user_once(fake, visit):
    visitor = visit().cookies[COOKIE].value
    assert visit(cookie=visitor, user=17).cookies[COOKIE]["max-age"] == 0
    visit(user=17)
    assert fake.aliases == [("17", visitor)]
    assert [unit for _, unit in fake.exposures] == [visitor, "17", "17"]


def test_a_cookie_cannot_name_a_user(fake, visit):
    visit(cookie="17", user=18)
    visit(cookie="17")
    assert not fake.aliases
    assert "17" not in [unit for _, unit in fake.exposures]


def test_in_an_outage_the_page_shows_its_default_and_keeps_the_cookie(settings, visit, dead_url):
    settings.MANYARMS = {"url": dead_url, "key": "key"}
    response = visit(cookie="visitor-" + "0" * 32, user=17)
    assert (response.text, dict(response.cookies)) == ("a None", {})


def test_a_view_decides_and_rewards(fake, visit):
    def view(request):
        decision = request.experiments.decide("feed", count=2)
        request.experiments.reward(decision, decision.arms[1].arm)
        request.experiments.track("buy", value=5)
        return HttpResponse(len(decision.arms))

    assert visit(view, user=17).text == "2"
    assert [(e.name, e.unit, e.arm) for e in fake.events] == [
        ("click", "17", "y"),
        ("buy", "17", None),
    ]


def test_missing_set_up_is_named(rf):
    with pytest.raises(ImproperlyConfigured, match="MANYARMS"):
        ExperimentsMiddleware(page)
    with pytest.raises(ImproperlyConfigured, match="ExperimentsMiddleware"):
        page(rf.get("/"))


def test_the_fake_follows_its_arms_and_checks_events_as_the_server_does(fake):
    assert fake.assign("other", "u", default="a").arm == "a"
    assert fake.assign("headline", "u").arm == "b"
    fake.arms["headline"] = "a"
    assert fake.assignments("u", experiments=["headline"])["headline"].arm == "a"
    fake.track("", "u")
    assert (fake.events, fake.stats.rejected) == ([], 1)
    assert asyncio.run(FakeAsyncClient({"headline": "b"}).assign("headline", "u")).arm == "b"
