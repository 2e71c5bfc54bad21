"""Serve a small Django site, and send it readers until the bandit has rolled itself out."""

import logging
import random
import threading
from functools import partial
from pathlib import Path

import httpx
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler

from examples.common import Admin, Crowd, options
from examples.headline import newspaper
from manyarms_sdk.django import get_client

EXPERIMENT = "experiments/example-headline"
CONNECTIONS = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))

# Only the simulated readers know this: the chance of a click, by words in the headline.
APPEAL = {"Council approves": 0.05, "your street": 0.1, "12 streets": 0.3}


def read(address: str, _: str, chance: random.Random) -> None:
    # A new client has no cookies, so the site sees a new reader.
    browser = httpx.Client(base_url=address, transport=CONNECTIONS, timeout=60)
    page = browser.get("/").raise_for_status().text
    if chance.random() < next(rate for words, rate in APPEAL.items() if words in page):
        browser.get("/story").raise_for_status()


def main() -> None:
    url = options(__doc__).parse_args().url
    with Admin(url) as admin, ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler) as server:
        admin.apply(Path(__file__).with_name("experiment.yaml"))

        server.set_app(newspaper.application(url, admin.server_key))
        logging.getLogger("django.server").setLevel(logging.WARNING)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        print(f"The newspaper is at {address}")

        readers = Crowd(partial(read, address))
        readers.send_until(lambda: admin.get(EXPERIMENT)["state"] == "rolled_out", "the rollout")
        server.shutdown()
        get_client().close()

        results = admin.get(f"{EXPERIMENT}/results")
        print(results["headline"]["sentence"])
        for arm in results["buckets"][1]["arms"]:
            print(f"  {arm['key']:9}{arm['impressions']:6} readers{arm['clicks']:6} clicks")


if __name__ == "__main__":
    main()
