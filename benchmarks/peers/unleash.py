"""Unleash's frontend API with one targeted flag, on loopback and with telemetry off."""

import asyncio
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psycopg
import rattler
from psycopg.conninfo import conninfo_to_dict

from benchmarks.harness import PEERS
from benchmarks.peers.servers import free_port, running
from tests.support.site import Site

VERSION = "8.2"
FOLDER = PEERS / f"unleash-{VERSION}"

_START = """
import { start } from "unleash-server";
const { PGHOST: host, PGPORT: port, PGUSER: user } = process.env;
const db = { host, port: Number(port), user, password: "", database: "unleash", ssl: false };
await start({ db });
"""
_STRATEGY = {
    "name": "flexibleRollout",
    "parameters": {"rollout": "100", "stickiness": "userId", "groupId": "headline"},
    "constraints": [{"contextName": "country", "operator": "IN", "values": ["US", "CA", "GB"]}],
    "variants": [
        {"name": name, "weight": 500, "weightType": "variable", "stickiness": "userId"}
        for name in "ab"
    ],
}


def install() -> Path:
    """Node 22 from conda-forge and the server from npm. Gives the folder of Node's programs."""
    programs = FOLDER / "node" / "bin"
    if not (FOLDER / "installed").exists():
        print(f"Installing Unleash {VERSION} in {FOLDER}", file=sys.stderr)
        asyncio.run(_install_node(programs.parent))
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        command = ["npm", "install", "--prefix", FOLDER, *quiet, f"unleash-server@{VERSION}"]
        subprocess.run(command, env=_with_path(programs), check=True, stdout=sys.stderr)
        (FOLDER / "installed").touch()
    return programs


async def _install_node(prefix: Path) -> None:
    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["nodejs 22.*"], virtual_packages=virtual)
    await rattler.install(records, prefix, show_progress=False)


def _with_path(programs: Path) -> dict[str, str]:
    return os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}


@contextmanager
def unleash(site: Site) -> Iterator[tuple[str, dict[str, str]]]:
    """Its address and headers. It gets a database of its own in the site's PostgreSQL."""
    admin, frontend = f"*:*.{secrets.token_hex()}", f"default:development.{secrets.token_hex()}"
    database, port = conninfo_to_dict(site.database_url), free_port()
    with psycopg.connect(site.database_url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE unleash")
    env = _with_path(install()) | {
        "PGHOST": str(database["host"]),
        "PGPORT": str(database["port"]),
        "PGUSER": str(database["user"]),
        "NODE_ENV": "production",
        "HTTP_HOST": "127.0.0.1",
        "HTTP_PORT": str(port),
        "CHECK_VERSION": "false",
        "SEND_TELEMETRY": "false",
        "LOG_LEVEL": "error",
        "SDK_API_RATE_LIMIT_PER_MINUTE": "100000000",
        "TOKEN_AUTHENTICATION_RATE_LIMIT_PER_MINUTE": "100000000",
        "INIT_ADMIN_API_TOKENS": admin,
        "INIT_FRONTEND_API_TOKENS": frontend,
    }
    url = f"http://127.0.0.1:{port}"
    with running(["node", "--input-type=module", "-e", _START], f"{url}/health", env, FOLDER):
        with httpx.Client(base_url=url, headers={"Authorization": admin}, trust_env=False) as api:
            flags = "/api/admin/projects/default/features"
            environment = f"{flags}/headline/environments/development"
            api.post(flags, json={"name": "headline"}).raise_for_status()
            api.post(f"{environment}/strategies", json=_STRATEGY).raise_for_status()
            api.post(f"{environment}/on", json={}).raise_for_status()
        yield url, {"Authorization": frontend}
