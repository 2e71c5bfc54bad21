"""Invented people and items, and the calls that their visits make."""

from tests.platform.upgrades.observing import call

TOPICS = ("sport", "music", "travel")
ITEMS = [f"{topic}-{number}" for topic in TOPICS for number in range(6)]
ARMS = ["a", "b", "c"]


def people(name, count):
    return [f"{name}-{number}" for number in range(count)]


def number_of(unit):
    return int(unit.rpartition("-")[2])


def attributes_of(unit):
    number = number_of(unit)
    return {"country": "US" if number % 4 else "FR", "staff": number % 50 == 49}


def assign(api, key, unit):
    return call(api, "assign", experiment=key, unit=unit, attributes=attributes_of(unit))


def decide(api, key, unit):
    """A slate of three, asked for as that experiment's application would."""
    turn = number_of(unit) % len(ITEMS)
    items = ITEMS[turn:] + ITEMS[:turn]
    request = {
        "videos": {"candidates": items[::3]},
        "search": {"lists": {"current": ITEMS[:5], "candidate": ITEMS[:5:-1]}},
        "duel": {"candidates": ARMS},
    }.get(key, {})
    context = {"device": "phone" if turn % 2 else "desk"}
    return call(api, "decide", experiment=key, unit=unit, count=3, context=context, **request)


def slots_of(slate):
    return [slot["arm"] for slot in slate["arms"]]


def click(unit, slate, arm):
    return {"name": "click", "unit": unit, "decision_id": slate["decision_id"], "arm": arm}


def event(name, unit, key, **fields):
    return {"name": name, "unit": unit, "experiment": key, **fields}


def send(api, events):
    if events:
        reply = call(api, "events", events=events)
        assert reply["accepted"] == len(events), reply


def served(api, units, experiments):
    """Each unit's answer from each experiment. Per request, only its bucket is sure to repeat."""

    def answer(key, unit):
        if experiments[key]["mode"] == "sticky":
            found, names = assign(api, key, unit), ("reason", "bucket", "arm", "payload")
        else:
            found, names = decide(api, key, unit), ("reason", "bucket")
        return " ".join(str(found[name]) for name in names)

    return {key: {unit: answer(key, unit) for unit in units} for key in experiments}


def probe(api, settings):
    """What is served to readers who came before, to their other ids, and to new ones."""
    live = {key: one for key, one in settings.items() if one["kind"] == "live"}
    # A sticky bandit's draw for a new unit follows its weights, which move.
    hashed = {key: one for key, one in live.items() if key not in ("headline", "button", "shipped")}
    ranked = {unit: decide(api, "videos", unit) for unit in people("viewer", 12)}
    return {
        "returning": served(api, [*people("reader", 40), *people("member", 3)], live),
        "new": served(api, people("newcomer", 40), hashed),
        "ranked": {u: slots_of(one) for u, one in ranked.items() if one["bucket"] == "learned"},
    }
