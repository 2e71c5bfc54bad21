"""The management API, the dashboard's pages and a report's email."""

import re
import time
from collections import deque
from html import unescape
from itertools import count
from urllib.parse import urlsplit

import httpx

from benchmarks.interface_parts.commands import LARGE
from benchmarks.interface_parts.world import logged
from benchmarks.large import median_ms
from tests.support.waiting import wait_until

INSTANT_MS = 100
TIMES = 5
# The scheduler's turn for mail comes every three seconds.
MOST_MAIL_SECONDS = 3 + 1
HOME = "/p/default"


def api(report, site):
    def call(method, path, body=lambda: None):
        ms = median_ms(lambda: site.api.request(method, f"/api/v1/{path}", json=body()), TIMES)
        report.add(f"{method} {path}", ms, "ms", at_most=INSTANT_MS)

    for path in ("experiments", "items", "metrics", "openapi.json", "experiments/feed/arms"):
        call("GET", path)
    for key in ("ab", logged(site, LARGE)):
        for tail in ("", "/results", "/history", "/setup", "/lookup?unit=1"):
            call("GET", f"experiments/{key}{tail}")
    numbers, arms = count(), [{"key": "a"}, {"key": "b"}]
    call("POST", "experiments", lambda: {"key": f"made-{next(numbers)}", "arms": arms})
    call("PATCH", "experiments/ab", lambda: {"name": f"Name {next(numbers)}"})
    drafts = (f"/api/v1/experiments/made-{n}/start" for n in count())
    ms = median_ms(lambda: site.api.post(next(drafts)), TIMES)
    report.add("POST experiments/KEY/start", ms, "ms", at_most=INSTANT_MS)
    for size in (1, 1000):

        def items(size=size):
            return {"items": [{"key": f"posted-{next(numbers)}"} for _ in range(size)]}

        ms = median_ms(lambda: site.api.post("/api/v1/items", json=items()), TIMES)
        report.add(f"POST items, {size:,} at once", ms, "ms", at_most=INSTANT_MS)


def pages(report, site):
    """Every page that links lead to from the list and from three kinds of experiment."""
    keys = ("ab", "feed", logged(site, LARGE))
    waiting = deque([f"{HOME}/experiments", *(f"{HOME}/experiments/{key}" for key in keys)])
    seen = set()
    with httpx.Client(base_url=site.url, timeout=60, trust_env=False) as browser:
        browser.get(site.sign_in_link())
        while waiting:
            link = waiting.popleft()
            path = urlsplit(link).path
            shape = re.sub(r"/\d+", "/ID", path)
            other = re.match(f"{HOME}/experiments/(?!({'|'.join(keys)})(/|$))", path)
            if shape in seen or other or re.search(r"\.(csv|parquet|vw)$", path):
                continue
            seen.add(shape)
            first = browser.get(link)
            if not first.is_redirect:
                ms = median_ms(lambda link=link: browser.get(link), TIMES)
                report.add(f"page {shape.removeprefix(HOME)}", ms, "ms", at_most=INSTANT_MS)
                waiting += map(unescape, re.findall(r'href="(/(?:p|account)\b[^"#]*)', first.text))


def email(report, site):
    subjects = {"a large experiment's report": {"experiment": logged(site, LARGE)}, "a digest": {}}
    for name, about in subjects.items():
        body, sent = {"email": "reader@example.com", **about}, len(site.mailbox.messages)
        made = site.api.post("/api/v1/reports", json=body).raise_for_status().json()
        began = time.perf_counter()
        site.api.post(f"/api/v1/reports/{made['id']}/send").raise_for_status()
        wait_until(lambda sent=sent: len(site.mailbox.messages) > sent)
        taken = time.perf_counter() - began
        report.add(f"{name}, from asking to the inbox", taken, "s", at_most=MOST_MAIL_SECONDS)
