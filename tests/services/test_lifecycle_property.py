"""Random actions and edits on a real site. After each, what is served is what the pages claim."""

import html
import itertools
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.serving.calls import Calls
from tests.support.waiting import wait_until

US, DE = {"country": "US"}, {"country": "DE"}
TARGETING = {"attribute": "country", "op": "eq", "value": "US"}
METRICS = [
    {"key": "ctr", "kind": "ctr", "window_seconds": 1},
    {"key": "orders", "kind": "conversion", "event": "order", "window_seconds": 1}
    | {"role": "guardrail", "margin": 0.9},
]
ROUTES = {"roll_out": "rollout", "advance": "rollout/advance", "undo": "rollout/undo"}
# Enough new units that a stage of half of them moves some and leaves some.
NEWCOMERS = 24


class Walk:
    """One experiment, and what an observer knows of it without asking the product."""

    def __init__(self, calls, pages, seed):
        self.calls, self.pages, self.chance = calls, pages, random.Random(seed)
        arms = [{"key": arm, "payload": f"{arm}0"} for arm in "abc"]
        self.key = calls.draft(arms=arms, metrics=METRICS, min_effect=0.5)
        self.path = f"/api/v1/experiments/{self.key}"
        self.numbers = itertools.count()
        self.enrolled = {}  # In the present run: each unit's arm and payload.
        self.log, self.seen = [], set()

    def view(self):
        return self.calls.client.get(self.path).json()

    def send(self, method, route="", **body):
        reply = self.calls.client.request(method, self.path + route, json=body)
        self.log.append((method, route, body, reply.status_code))
        assert reply.status_code in (200, 400, 409), self.log
        return reply.is_success

    def new_units(self, count):
        return [f"{self.key}-{next(self.numbers)}" for _ in range(count)]

    def step(self, last):
        view = self.view()
        actions = ["start", "pause", "restart", "roll_out", "advance", "undo", "archive"]
        # Mostly what the page would offer, so that the walk gets somewhere.
        offered = [action for action in actions if action in view["actions"]]
        moves = [*actions, *offered, *offered, *["edit"] * 9, *["traffic"] * 2]
        if view["status"] == "rolling_out":
            moves += ["advance", "traffic", "edit"] * 4
        move = "stop" if last else self.chance.choice(moves)
        if move in ("edit", "traffic"):
            getattr(self, move)(view)
        else:
            self.act(move, view)

    def act(self, action, view):
        if view["archived_at"]:
            self.send("POST", "/unarchive")
        body = {}
        if action == "roll_out":
            live = [arm["key"] for arm in view["arms"][1:] if not arm["withdrawn"]] or ["a"]
            stages = self.chance.choice([[], [{"share": 0.5}], [{"share": 0.5}]])
            body = {"arm": self.chance.choice(live), "stages": stages}
        done = self.send("POST", f"/{ROUTES.get(action, action)}", **body)
        assert done == (action in view["actions"]), self.log
        if done and action == "restart":
            self.enrolled = {}

    def edit(self, view):
        chance, arm = self.chance, self.chance.choice("abc")
        winner = (view["rollout"] or {}).get("arm") or arm
        now = datetime.now(UTC)
        edits = [
            ("POST", "/arms", {"arms": [{"key": arm, "payload": f"{arm}{next(self.numbers)}"}]}),
            ("POST", "/arms", {"arms": [{"key": winner, "withdrawn": True}]}),
            ("POST", "/arms", {"arms": [{"key": key, "withdrawn": False} for key in "bc"]}),
            ("PATCH", "", {"targeting": None if view["targeting"] else TARGETING}),
            ("PATCH", "", {"ends_at": now.isoformat() if view["started_at"] else None}),
            ("PATCH", "", {"ends_at": (now + timedelta(days=1)).isoformat()}),
        ]
        method, route, body = chance.choice(edits)
        self.send(method, route, **body)

    def traffic(self, view):
        """b wins on clicks. In a rollout, the winner also loses every order."""
        units, harms = self.new_units(240), view["status"] == "rolling_out"
        bodies = [{"experiment": self.key, "unit": unit, "attributes": US} for unit in units]
        arms = [answer["arm"] for answer in self.calls.many("assign", bodies)]
        rows = self.calls.site.sql("SELECT unit, at FROM exposure WHERE unit = ANY(%s)", [units])
        # Dated by the exposure, so that they are inside the window on a slow machine.
        times, given = (
            {unit: at.isoformat() for unit, at in rows},
            dict(zip(units, arms, strict=True)),
        )
        events = [
            {"name": name, "unit": unit, "at": at, "experiment": self.key}
            for unit, at in times.items()
            for name, rate in (
                ("click", 0.8 if given[unit] == "b" else 0.2),
                ("order", 0 if harms and given[unit] != "a" else 0.8),
            )
            if self.chance.random() < rate
        ]
        if events:
            self.calls.post("events", events=events)
        self.log.append("traffic")

    def check(self):
        """The worker may halt a rollout at any time, so a check that it overtook is done again."""
        while True:
            view = self.view()
            try:
                return self.check_claims(view)
            except AssertionError as error:
                if self.view()["status"] == view["status"]:
                    raise AssertionError(f"{error}\nAfter {self.log}") from error

    def check_claims(self, view):
        page = self.pages.get(f"/p/default/experiments/{self.key}").text
        state = "archived" if view["archived_at"] else ""
        listing = self.pages.get("/p/default/experiments", params={"q": self.key, "state": state})
        badge, listed = (text_of('class="badge dot[^"]*"', t) for t in (page, listing.text))
        claim = text_of('id="serves"', page) or "Everyone gets the control."
        assert (listed, claim.startswith(view["serves"])) == (badge, True)

        inside = [self.served(unit, US) for unit in self.new_units(NEWCOMERS)]
        outside = self.served(*self.new_units(1), DE)
        returning = {unit: self.served(unit, DE) for unit in list(self.enrolled)[:3]}
        arms = Counter(answer["arm"] for answer in inside)
        live = {arm["key"] for arm in view["arms"] if not arm["withdrawn"]}
        if claim == "Everyone gets the control.":
            assert badge not in ("Running", "Ended", "Rolling out", "Rolled out")
            assert {one["arm"] for one in (*inside, outside, *returning.values())} == {"a"}
        elif claim.startswith(("Users are being enrolled.", "Enrolled users keep")):
            assert badge == ("Running" if claim.startswith("Users") else "Ended")
            assert {one["enrolled"] for one in inside} == {badge == "Running"}
            assert set(arms) <= (live if badge == "Running" else {"a"})
            for unit, answer in returning.items():
                arm, payload = self.enrolled[unit]
                assert answer["arm"] == (arm if arm in live else "a")
                assert arm not in live or answer["payload"] == payload
        elif match := re.match(r"Everyone gets (\w)", claim):
            assert badge == "Rolled out"
            assert {one["arm"] for one in (*inside, *returning.values())} == {match[1]}
            assert outside["arm"] == ("a" if "outside the targeting" in claim else match[1])
        else:
            match = re.match(r"50% of users get (\w), and the rest get the control", claim)
            assert (badge, set(arms)) == ("Rolling out", {"a", match[1]})
        self.check_advice(view, badge, live)
        self.seen.add(view["status"])

    def check_advice(self, view, badge, live):
        def agrees():
            headline = self.calls.results(self.key)["headline"]
            step = headline["next_step"]
            if "everyone gets the control" in step:
                return view["serves"] == "Everyone gets the control."
            if headline["advice"] == "roll_out":
                return "roll_out" in view["actions"] and headline["winner"] in live
            expected = {
                "Keep it running": "Running",
                "under way": "Rolling out",
                "is complete": "Rolled out",
                "rollout was halted. Undo": "Rollout halted",
                "winner was withdrawn": "Winner withdrawn",
            }
            return all(badge == name for words, name in expected.items() if words in step)

        # What depends on the figures may take the worker a moment.
        wait_until(lambda: agrees() or self.view()["status"] != view["status"], timeout=30)

    def served(self, unit, attributes):
        """What a unit gets. The lookup of a few must have said the same beforehand."""
        said = None
        if attributes == DE or self.chance.random() < 0.15:
            asked = {"unit": unit, "attributes": str(attributes).replace("'", '"')}
            said = self.calls.client.get(f"{self.path}/lookup", params=asked).json()
        answer = self.calls.assign(self.key, unit, attributes=attributes)
        if said:
            reason = "enrolled" if said["reason"] == "not_enrolled" else said["reason"]
            assert (said["arm"], reason) == (answer["arm"], answer["reason"])
        if answer["enrolled"]:
            self.enrolled.setdefault(unit, (answer["arm"], answer["payload"]))
        return answer


def text_of(attribute, page):
    match = re.search(f"{attribute}>([^<]*)", page)
    return match and html.unescape(match[1]).strip()


@pytest.fixture(scope="module")
def pages(site):
    with httpx.Client(base_url=site.url, follow_redirects=True, timeout=60, trust_env=False) as web:
        link = site.sign_in_link()
        page = web.get(link)
        if token := re.search(r'name="csrfmiddlewaretoken" value="([^"]+)"', page.text):
            web.post(link, data={"csrfmiddlewaretoken": token[1]})
        yield web


@pytest.mark.parametrize("seed", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_what_is_served_is_what_the_header_the_list_the_advice_and_the_lookup_say(
    site, pages, seed
):
    walk = Walk(Calls(site), pages, seed)
    walk.check()
    for step in range(60):
        walk.step(last=step == 56)
        walk.check()
    assert len(walk.seen) >= 6, walk.seen
