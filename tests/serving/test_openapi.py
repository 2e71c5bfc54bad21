import subprocess
import sys

import pytest

from experiments.serving.routes import ROUTES
from tests.serving.calls import Calls
from tests.support.site import Site

# A webhook would make the site dial a generated address, and the other would revoke the run's key.
LEFT_OUT = ("POST /api/v1/webhooks", "DELETE /api/v1/keys/{id}")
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


@pytest.mark.slow
def test_schemathesis_finds_no_fault(tmp_path):
    with Site() as site:
        paths = site.api.get("/api/v1/openapi.json").json()["paths"]
        assert all(name.split()[0].lower() in paths[name.split()[1]] for name in LEFT_OUT)
        calls = Calls(site)
        calls.start("edited")
        calls.start("headline")
        calls.start("feed", mode="per_request", policy={"name": "linucb"})
        (tmp_path / "schemathesis.toml").write_text(SETTINGS)
        command = [sys.executable, "-m", "schemathesis.cli", "run", "--no-color", "--seed=1"]
        command += [f"{site.url}/api/v1/openapi.json", f"--url={site.url}", "--max-redirects=0"]
        command += [f"--header=Authorization: {site.api.headers['Authorization']}"]
        command += ["--phases=coverage,fuzzing", "--max-examples=10", "--no-shrink"]
        command += ["--suppress-health-check=all", "--request-timeout=60"]
        # A request can fit the schema and still be refused, for naming an arm that does not exist.
        command += ["--exclude-checks=positive_data_acceptance"]
        command += [f"--exclude-name={name}" for name in LEFT_OUT]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        assert calls.logged("exposure", "headline", "unit")
        assert calls.logged("decision", "feed", "id")
