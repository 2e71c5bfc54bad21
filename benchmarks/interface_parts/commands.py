"""The command line and `import`, whole process against the clock."""

import json
import subprocess
import sys
import time

from benchmarks.interface_parts.world import LOG_OPTIONS, items_file, log_file

SMALL, LARGE = 300, 300_000
START = 1.0
# Seconds that a module may take to import, beyond the interpreter's start.
PACKAGES = {"manyarms_sdk": 0.1, "allocation": 0.3, "experiments.stats": 0.3, "manyarms.cli": 0.1}


def seconds(call, times=1):
    def once():
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return min(once() for _ in range(times))


def run(report, site):
    def command(name, *arguments, limit=START, times=1):
        report.add(name, seconds(lambda: site.run(*arguments), times), "s", at_most=limit)

    def sized(name, count, per_second, *arguments):
        limit = round(START + count / per_second, 1)
        command(name.format(f"{count:,}"), *arguments, limit=limit)

    command("--help", "--help", limit=0.2, times=3)
    command("key create", "key", "create", "--kind=server", times=2)
    for rows in (SMALL, LARGE):
        log, key = log_file(site.folder, rows), f"log-{rows}"
        arms = ("--arm=policy", "--control=old", "--metric=clicked", "--unit=user")
        sized("analyze {} rows by unit", rows, 1e6, "analyze", log, *arms)
        sized("import {} rows", rows, 50_000, "import", log, f"--experiment={key}", *LOG_OPTIONS)
        to = site.folder / f"{key}-decisions.csv"
        sized("export {} rows", rows, 200_000, "export", key, "decisions", to)
        columns = ("--arm=item", "--click=clicked", "--uniform", "--policy=thompson")
        sized("replay {} rows", rows, 500_000, "replay", log, *columns)
    for rounds in (1000, 100_000):
        world = ("--rates=0.04,0.05", "--policy=thompson", "--runs=10", f"--rounds={rounds}")
        sized("simulate {} visitors", 10 * rounds, 500_000, "simulate", *world)
    for rows in (100, 50_000):
        sized("items, {} rows", rows, 20_000, "items", items_file(site.folder, rows))
    for count in (1, 100):
        file, arms = site.folder / f"{count}.json", [{"key": "a"}, {"key": "b"}]
        file.write_text(json.dumps([{"key": f"x{count}-{n}", "arms": arms} for n in range(count)]))
        sized("apply {} experiments", count, 50, "apply", file)


def packages(report, _site):
    def python(code):
        return seconds(lambda: subprocess.run([sys.executable, "-c", code], check=True), 3)

    bare = python("pass")
    report.add("floor: Python's start", bare, "s")
    for library in ("numpy", "polars", "django.db.models, psycopg"):
        report.add(f"floor: import {library}", python(f"import {library}") - bare, "s")
    for package, limit in PACKAGES.items():
        report.add(f"import {package}", python(f"import {package}") - bare, "s", at_most=limit)
