"""Each backup here was made by an earlier commit, with make.py."""

import json
import pickle
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from allocation import PolicyError, load_policy, make_policy
from tests.faults.audit import unlike_a_rebuild
from tests.platform.upgrades import observing
from tests.platform.upgrades.observing import NEWCOMERS, UNITS, call
from tests.support.site import Site
from tests.support.waiting import wait_until

BACKUPS = sorted(Path(__file__).parent.glob("*.backup"))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
def test_an_earlier_database_migrates_to_the_same_arms_results_and_models(backup):
    said = json.loads(backup.with_suffix(".json").read_text())
    if datetime.now(UTC) < datetime.fromisoformat(said["made_at"]):
        pytest.skip("this machine's clock is behind the backup's, whose windows would be open")
    site = Site()
    assert "Migrations applied: 0." not in site.run("restore", backup).stdout
    with site:
        api = site.api
        assert observing.results(api) == said["results"]
        assert observing.library(api) == said["library"]

        stored = site.sql("SELECT data FROM experiments_policymodel WHERE length(data) > 0")
        names = sorted(load_policy(data).spec["name"] for (data,) in stored)
        assert names == ["linucb", "thompson", "thompson"]

        assert unlike_a_rebuild(api, site.sql, ["split", "checkout", "headline", "feed"]) == {}
        assert observing.results(api) == said["results"]

        enrolled = observing.assignments(api, [*UNITS, "member-1"], said["enrolled"])
        assert enrolled == said["enrolled"]
        assert observing.assignments(api, NEWCOMERS, said["newcomers"]) == said["newcomers"]

        def clicks():
            return sum(bucket["clicks"] for bucket in observing.results(api)["feed"]["buckets"])

        before, context = clicks(), {"device": "phone"}
        slates = [call(api, "decide", experiment="feed", unit=u, context=context) for u in UNITS]
        learnt = Counter(one["arms"][0]["arm"] for one in slates if one["bucket"] != "fixed")
        assert learnt.most_common(1)[0][0] == "c"
        # Dated by its decision, so that it is inside the window however slow this machine is.
        pk = slates[0]["decision_id"]
        [(at,)] = site.sql("SELECT at FROM decision WHERE id = %s", [pk])
        click = {"name": "click", "unit": UNITS[0], "decision_id": pk, "at": at.isoformat()}
        call(api, "events", events=[click])
        wait_until(lambda: clicks() == before + 1)

        site.sql("INSERT INTO django_migrations VALUES (DEFAULT, 'experiments', '9999_x', now())")
        assert "A newer release" in site.run("migrate", check=False).stderr


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_stored_model_is_versioned_data_and_never_a_pickle(tmp_path):
    data = make_policy("thompson", arms=["a", "b"], seed=1).dumps()
    header = b"manyarms-model\x01"
    assert data.startswith(header)
    with pytest.raises(PolicyError, match="format 1, not 200"):
        load_policy(header[:-1] + bytes([200]) + data[len(header) :])
    for prefix in (b"", header):
        with pytest.raises(PolicyError):
            load_policy(prefix + pickle.dumps(Trap(tmp_path / "unpickled")))
    assert list(tmp_path.iterdir()) == []
