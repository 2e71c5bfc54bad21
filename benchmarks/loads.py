"""What the HTTP benchmarks share: experiments on a real site, and load from new units."""

import itertools
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import Load, wrk
from tests.support.site import Site
from tests.support.waiting import wait_until

TARGETING = {"attribute": "country", "op": "in", "value": ["US", "CA", "GB"]}
ASSIGN = '{"experiment":"%s","unit":"{unit}","attributes":{"country":"US"}}'

# Real ids are scattered over an index. A counter would always write to its last page.
_SCRIPT = """
local sent, templates = %d, {%s}
local function fill(text)
  local unit = string.format("%%08x-%%d", (sent %% 2097152) * 2654435761 %% 4294967296, sent)
  return (text:gsub("{unit}", unit))
end
function request()
  sent = sent + 1
  local text = fill(templates[sent %% #templates + 1])
  if text:sub(1, 1) == "/" then return wrk.format("GET", text) end
  wrk.headers["Content-Type"] = "application/json"
  return wrk.format("POST", nil, nil, text)
end
"""
_runs = itertools.count(1)


def new_units(
    url: str, templates: Sequence[str], headers: Mapping[str, str], seconds: int, **options: Any
) -> Load:
    """Each request takes the next body, or path to GET, with a new id for `{unit}`."""
    listed = ",".join(f"[==[{template}]==]" for template in templates)
    script = _SCRIPT % (next(_runs) * 10_000_019, listed)
    load = wrk(url, headers=headers, seconds=seconds, script=script, **options)
    assert not load.errors, f"{load.errors} of {load.requests} requests to {url} failed"
    return load


def median(loads: Sequence[Load], field: str) -> float:
    return statistics.median(getattr(load, field) for load in loads)


def p95(seconds: Sequence[float]) -> float:
    return float(np.percentile(seconds, 95))


def post(site: Site, path: str, **body: Any) -> Any:
    reply = site.api.post(f"/api/v1/{path}", json=body)
    assert reply.is_success, reply.text
    return reply.json()


def start(site: Site, key: str, arms: Sequence[Any] = "ab", **fields: Any) -> None:
    listed = [arm if isinstance(arm, dict) else {"key": arm} for arm in arms]
    post(site, "experiments", key=key, arms=listed, **fields)
    post(site, f"experiments/{key}/start")


def one_bucket(policy: str) -> list[dict[str, Any]]:
    return [{"key": "all", "share": 1, "policy": {"name": policy}}]


def server_key(site: Site) -> dict[str, str]:
    return {"Authorization": f"Bearer {site.key('server')}"}


def until_idle(site: Site) -> float:
    """Wait for the worker to roll everything up, so that it slows nobody else. Gives the wait."""
    began = time.monotonic()
    wait_until(lambda: not site.sql("SELECT 1 FROM touch LIMIT 1"), timeout=600, interval=0.1)
    return time.monotonic() - began
