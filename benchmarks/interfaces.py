"""Every interface that no other benchmark times, each beside a limit or a floor.

make bench B=interfaces [ARGS="--only commands --only pages"]

The limits are what a person notices: a page or a call in 0.1 s, a command in 1 s. Large inputs add
a stated time per row. The last lines rank the figures by their distance from the limit.
"""

import os
import tempfile
import time
from pathlib import Path

import click
import psutil

from benchmarks.harness import Report
from benchmarks.interface_parts import clients, commands, web
from benchmarks.interface_parts.world import EXPERIMENTS, settle
from tests.support.mailbox import Mailbox
from tests.support.site import Site

PARTS = {
    "commands": commands.run,
    "packages": commands.packages,
    "clients": clients.run,
    "api": web.api,
    "pages": web.pages,
    "email": web.email,
}
IDLE_SECONDS = 10


def idle_share(site):
    """The percentage of a core that the site and its database use with no traffic."""
    top = psutil.Process(site.process.pid)
    processes = [top, *top.children(recursive=True)]

    def used():
        # In nanoseconds. Counted in clock ticks, many small shares would each round to nothing.
        files = (f for one in processes for f in Path(f"/proc/{one.pid}/task").glob("*/schedstat"))
        return {file: int(file.read_text().split()[0]) for file in files}

    before = used()
    time.sleep(IDLE_SECONDS)
    return sum(now - before.get(file, 0) for file, now in used().items()) / 1e7 / IDLE_SECONDS


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(["idle", *PARTS]))
def main(only):
    # An installed program has its bytecode. Without it, most of a start is compiling.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    report = Report("Interfaces")
    with Mailbox() as mailbox, tempfile.TemporaryDirectory() as folder:
        site = Site(env={"MANYARMS_SMTP_URL": f"smtp://127.0.0.1:{mailbox.port}"})
        site.mailbox, site.folder = mailbox, Path(folder)
        began = time.perf_counter()
        with site:
            report.add("up, making a new database", time.perf_counter() - began, "s", at_most=10)
            site.api.post("/api/v1/apply", json={"experiments": EXPERIMENTS}).raise_for_status()
            if not only or "idle" in only:
                site.stop()
                began = time.perf_counter()
                site.start()
                report.add("up, again", time.perf_counter() - began, "s", at_most=3)
                settle(site)
                time.sleep(2)
                report.add("an idle site", idle_share(site), "% of a core", at_most=2)
            for name, part in PARTS.items():
                if not only or name in only:
                    settle(site)
                    part(report, site)
    limited = [figure for figure in report.figures if figure.at_most]
    for figure in sorted(limited, key=lambda one: one.value / one.at_most, reverse=True)[:10]:
        report.note(f"{figure.value / figure.at_most:5.2f} of its limit: {figure.name}")
    report.finish()


if __name__ == "__main__":
    main()
