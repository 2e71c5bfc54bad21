"""An earlier release's site, running on today's code. There are two ways for it to get there."""

import shutil
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import httpx
import pytest

from tests.platform.upgrades import observing
from tests.platform.upgrades.observing import call, client, results_of
from tests.platform.upgrades.releases import releases
from tests.platform.upgrades.visitors import ARMS, assign, decide, event, people, send
from tests.support.mailbox import Mailbox
from tests.support.site import Site
from tests.support.waiting import wait_until


@dataclass
class Unfinished:
    """What a release had acknowledged when it stopped, in windows that are still open."""

    arms: dict = field(default_factory=dict)
    slates: dict = field(default_factory=dict)
    clicked: list = field(default_factory=list)


@dataclass
class Upgrade:
    """`before` is what the release answered. `opened` is today's answer, before any traffic."""

    site: Site
    mailbox: Mailbox
    before: dict
    opened: dict
    unfinished: Unfinished | None


@pytest.fixture(scope="module", params=releases(), ids=lambda release: release.commit)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=["restored", "in_place"])
def upgrade(request, release, tmp_path_factory):
    scratch, before = tmp_path_factory.mktemp("upgrade"), release.answers()
    env = {"MANYARMS_ARCHIVE": str(shutil.copytree(release.archive, scratch / "archive"))}
    unfinished = None
    if request.param == "in_place":
        with closing(release.site(scratch, env)) as earlier:
            restore(earlier, release)
            unfinished = leave_work_unfinished(earlier, before["keys"]["admin"])
    with Mailbox() as mailbox:
        env["MANYARMS_SMTP_URL"] = f"smtp://127.0.0.1:{mailbox.port}"
        with closing(Site(scratch / "data", env=env)) as site:
            if request.param == "restored":
                restore(site, release)
            site.start()
            site.api = client(site, before["keys"]["admin"])
            opened = observing.stored(site.api, before["stored"]["settings"])
            yield Upgrade(site, mailbox, before, opened, unfinished)
    shutil.rmtree(scratch)


@pytest.fixture
def upgraded(upgrade):
    """The site alone. A failing test that takes this prints its log."""
    return upgrade.site


def restore(site, release):
    site.run("restore", release.backup)
    site.run("archive", "take-over", "--yes")


def leave_work_unfinished(site, key):
    """Run the earlier release, so that the data directory has its queues, caches and backlog."""
    left, units = Unfinished(), people("reader", 230)[200:]

    def visit(api, visitors):
        for unit in visitors:
            if (answer := assign(api, "recent", unit))["enrolled"]:
                left.arms[unit] = answer["arm"]
                left.slates[unit] = decide(api, "recent-feed", unit)

    site.start()
    with client(site, key) as api:
        arms, hour = [{"key": arm} for arm in ARMS], {"kind": "ctr", "window_seconds": 3600}
        for name, mode in (("recent", "sticky"), ("recent-feed", "per_request")):
            call(
                api, "experiments", key=name, mode=mode, arms=arms, metrics=[hour | {"key": "ctr"}]
            )
            call(api, f"experiments/{name}/start")
        visit(api, units[:15])
        wait_until(lambda: observing.total(results_of(api, "recent"), "units") == len(left.arms))
        site.stop()
        with serving_without_workers(site, api):
            visit(api, units[15:])
            left.clicked = list(left.arms)[::2]
            send(api, [event("click", unit, "recent", id="retried") for unit in left.clicked])
    return left


@contextmanager
def serving_without_workers(site, api):
    def is_ready():
        assert web.poll() is None, site.log
        with suppress(httpx.TransportError):
            return api.get("/healthz").is_success

    with site.spawn("web", "--port", site.port, "--workers", 1) as web:
        try:
            wait_until(is_ready, timeout=240)
            yield
        finally:
            web.terminate()
