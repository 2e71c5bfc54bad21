"""What a site says through its API, which an upgrade must not change."""

COUNTS = ("key", "units", "impressions", "clicks", "ctr")
COMPARED = (
    *("metric", "between", "bucket", "baseline", "variant", "baseline_units", "variant_units"),
    *("baseline_mean", "variant_mean", "difference", "lift", "verdict", "decided"),
)
UNITS = [f"reader-{number}" for number in range(150)]
NEWCOMERS = [f"newcomer-{number}" for number in range(60)]


def call(api, route, **body):
    reply = api.post(f"/api/v1/{route}", json=body)
    assert reply.is_success, reply.text
    return reply.json() if reply.content else None


def read(api, route):
    return api.get(f"/api/v1/{route}").raise_for_status().json()


def assignments(api, units, experiments):
    def answer(key, unit):
        return _only(call(api, "assign", experiment=key, unit=unit), "enrolled", "bucket", "arm")

    return {
        key: [" ".join(map(str, answer(key, u).values())) for u in units] for key in experiments
    }


def results(api):
    def summary(found):
        buckets = [
            _only(bucket, *COUNTS)
            | {"diversity": _only(bucket["diversity"], "coverage", "entropy", "gini", "ilad")}
            | {"arms": {arm["key"]: _only(arm, *COUNTS) for arm in bucket["arms"]}}
            for bucket in found["buckets"]
        ]
        comparisons = [_only(one, *COMPARED) for one in found["comparisons"]]
        return _rounded({"buckets": buckets, "comparisons": comparisons})

    routes = ("split", "headline", "feed", "checkout", "checkout/rollout")
    return {route: summary(read(api, f"experiments/{route}/results")) for route in routes}


def library(api):
    def listed(route, *fields):
        return sorted(str(_only(row, *fields)) for row in read(api, route)["results"])

    return {
        "experiments": listed("experiments", "key", "mode", "state"),
        "items": listed("items", "key", "title", "categories"),
        "reports": listed("reports", "email", "experiment", "frequency", "weekday", "hour"),
    }


def _only(fields, *names):
    return {name: fields[name] for name in names}


def _rounded(value):
    if isinstance(value, dict):
        return {name: _rounded(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, 7) if isinstance(value, float) else value
