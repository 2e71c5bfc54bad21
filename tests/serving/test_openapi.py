import subprocess
import sys

import pytest

from experiments.serving.routes import ROUTES
from tests.serving.calls import Calls
from tests.support.site import Site

# A webhook would make the site dial a generated address, and the other would revoke the run's key.
LEFT_OUT = ("POST /api/v1/webhooks", "DELETE /api/v1/keys/{id}")
SERVING = [f"{route.method} {path}" for path, route in ROUTES.items()]
SETTINGS = """
[parameters]
"path.key" = "edited"

[[operations]]
include-path-regex = "/assign$|/flags/"
parameters = { "body.experiment" = "headline", "path.key" = "headline" }

[[operations]]
include-path = "/api/v1/decide"
parameters = { "body.experiment" = "feed" }
"""


def test_the_document_covers_the_fast_path(site):
    paths = site.api.get("/api/v1/openapi.json").json()["paths"]
    assert all(route.method.lower() in paths[path] for path, route in ROUTES.items())


def fuzz(site, folder, *options):
    (folder / "schemathesis.toml").write_text(SETTINGS)
    command = [sys.executable, "-m", "schemathesis.cli", "run", "--no-color", *options]
    command += [f"{site.url}/api/v1/openapi.json", f"--url={site.url}", "--max-redirects=0"]
    command += [f"--header=Authorization: {site.api.headers['Authorization']}"]
    command += ["--phases=coverage,fuzzing", "--max-examples=10", "--no-shrink"]
    command += ["--generation-deterministic", "--suppress-health-check=all", "--request-timeout=60"]
    # A request can fit the schema and still be refused, for naming an arm that does not exist.
    command += ["--exclude-checks=positive_data_acceptance"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_schemathesis_finds_no_fault_in_serving(tmp_path):
    # A site of its own: a holdout set by the other test would keep units out of the logs.
    with Site() as site:
        calls = Calls(site)
        calls.start("headline")
        calls.start("feed", mode="per_request", policy={"name": "linucb"})
        fuzz(site, tmp_path, *(f"--include-name={name}" for name in SERVING))
        assert calls.logged("exposure", "headline", "unit")
        assert calls.logged("decision", "feed", "id")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_fault_in_management(tmp_path):
    with Site() as site:
        paths = site.api.get("/api/v1/openapi.json").json()["paths"]
        assert all(name.split()[0].lower() in paths[name.split()[1]] for name in LEFT_OUT)
        Calls(site).start("edited")
        fuzz(site, tmp_path, *(f"--exclude-name={name}" for name in (*LEFT_OUT, *SERVING)))
