"""What a site says through its API, and which parts of that an upgrade must not change."""

import math

import httpx

from tests.support.waiting import wait_until

COUNTS = ("key", "units", "impressions", "clicks", "ctr")
DIVERSITY = ("coverage", "entropy", "gini", "ilad")
COMPARED = (
    *("role", "baseline_units", "variant_units"),
    *("baseline_mean", "variant_mean", "difference", "lift"),
)
RANKERS = ("videos", "search", "duel")
LIBRARY = ("items", "metrics", "exclusions", "keys", "reports", "alerts/subscriptions")


def client(site, key, **headers):
    headers["Authorization"] = f"Bearer {key}"
    return httpx.Client(base_url=site.url, headers=headers, timeout=60, trust_env=False)


def call(api, route, /, **body):
    return _body(api.post(f"/api/v1/{route}", json=body))


def read(api, route):
    return _body(api.get(f"/api/v1/{route}"))


def _body(reply):
    assert reply.is_success, f"{reply.url}: {reply.text}"
    return reply.json() if reply.content else None


def finish(api, job):
    """Wait for a job, which must succeed, and return its result."""

    def ended():
        found = read(api, f"jobs/{job['id']}")
        return found["state"] not in ("queued", "running") and found

    job = wait_until(ended, timeout=240, interval=0.25)
    assert job["state"] == "done", job
    return job["result"]


def results_of(api, route):
    return read(api, f"experiments/{route}/results")


def stored(api, experiments):
    """Whole replies, so that a later test can compare more of them. Reading changes nothing."""
    settings = {key: read(api, f"experiments/{key}") for key in experiments}
    stages = [f"{key}/rollout" for key, found in settings.items() if found["rollout"]]
    return {
        "settings": settings,
        "results": {route: results_of(api, route) for route in (*experiments, *stages)},
        "library": {route: read(api, route)["results"] for route in LIBRARY},
        "rankers": {key: read(api, f"experiments/{key}/rankers") for key in RANKERS},
        "config": read(api, "config"),
        "embedding": read(api, "embeddings/clicks/versions")["results"],
        "neighbours": read(api, "embeddings/clicks/neighbours?item=sport-0&count=5"),
    }


def counts(results):
    """The live counts of each bucket, and of its arms, positions and sources."""

    def of(bucket):
        return only(bucket, *COUNTS) | {
            "diversity": only(bucket["diversity"], *DIVERSITY),
            "arms": {arm["key"]: only(arm, *COUNTS) for arm in bucket["arms"]},
            "positions": bucket["positions"],
            "sources": {source["key"]: source for source in bucket["sources"]},
        }

    return {bucket["key"]: of(bucket) for bucket in results["buckets"]}


def total(results, count):
    return sum(bucket[count] for bucket in results["buckets"])


def comparisons(results):
    return {
        f"{one['metric']}: {one['variant']} against {one['baseline']} in {one['bucket']}": one
        for one in results["comparisons"]
    }


def estimates(results):
    """Means and lifts, from closed windows. How they are judged may change between releases."""
    return {name: only(one, *COMPARED) for name, one in comparisons(results).items()}


def figures(results):
    return {"counts": counts(results), "estimates": estimates(results), "error": results["error"]}


def only(fields, *names):
    return {name: fields[name] for name in names}


def changes(before, after, path=""):
    """Each value of `before` that `after` has lost or changed. An added field is no change."""
    if isinstance(before, dict) and isinstance(after, dict):
        lost = [f"{path}/{name} is gone" for name in before if name not in after]
        kept = (name for name in before if name in after)
        return lost + [one for n in kept for one in changes(before[n], after[n], f"{path}/{n}")]
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return changes(dict(enumerate(before)), dict(enumerate(after)), path)
    if isinstance(before, float) and isinstance(after, float):
        # Sums may be added in another order, and vectors are kept in single precision.
        same = math.isclose(before, after, rel_tol=1e-6, abs_tol=1e-7)
    else:
        same = before == after
    return [] if same else [f"{path} was {before!r}, and is {after!r}"]
