import json
import subprocess
from pathlib import Path

from tests.support.programs import require

MODULE = Path(__file__).resolve().parents[2] / "sdk/js/src/manyarms.js"


def run_node(url, body, key="key", **options):
    """Run the body of an async function that has a `client`, and return what it returns."""
    arguments = json.dumps([url, key, {"timeoutMs": 30_000} | options])
    script = f"""
        import {{ Client }} from "{MODULE.as_uri()}";
        const client = new Client(...{arguments});
        console.log(JSON.stringify((await (async () => {{ {body} }})()) ?? null));
    """
    command = [require("node"), "--input-type=module"]
    done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
