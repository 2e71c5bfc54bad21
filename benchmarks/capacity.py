"""What one event costs to take in, measure, keep and archive. Part of the `rollup` benchmark."""

import json
import random
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import large

EVENTS, BATCH, SENDERS = 200_000, 1000, 8


def status_megabytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def cpu_seconds(process):
    """With its children, living or dead."""
    total = 0
    for one in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(one.cpu_times()[:4])
    return total


def postgres_of(site):
    ((pid,),) = site.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    return psutil.Process(pid).parent()


@contextmanager
def postgres_memory(site, report, doing):
    """The peak of what its processes hold beside the shared buffers."""
    postgres, done, peak = postgres_of(site), threading.Event(), [0]

    def watch():
        while not done.wait(0.2):
            with suppress(psutil.Error, OSError, IndexError):
                peak.append(sum(status_megabytes(one, "RssAnon") for one in postgres.children()))

    threading.Thread(target=watch, daemon=True).start()
    yield
    done.set()
    report.add(f"PostgreSQL's peak private memory, {doing}", max(peak), "MB")


@contextmanager
def cpu_of(report, doing, count, **processes):
    before = {name: cpu_seconds(process) for name, process in processes.items()}
    yield
    for name, process in processes.items():
        used = cpu_seconds(process) - before[name]
        report.add(f"{doing}: CPU in {name}", used / count * 1e6, "µs/event")


def _bodies(site, key, units):
    """Events as a shop sends them, from units all over the experiment."""
    chance = random.Random()
    chosen = site.sql(
        f"SELECT {large.UNIT} FROM unnest(%(numbers)s::bigint[]) AS n",
        {"key": key, "numbers": [chance.randint(1, units) for _ in range(EVENTS)]},
    )
    events = [
        {
            "name": "order",
            "unit": unit,
            "id": str(uuid.uuid4()),
            "value": round(chance.uniform(5, 99), 2),
            "item": f"item-{chance.randrange(100_000)}",
            "properties": {"device": chance.choice(["phone", "tablet", "desktop"])},
        }
        for (unit,) in chosen
    ]
    return [json.dumps({"events": events[n : n + BATCH]}) for n in range(0, EVENTS, BATCH)]


def intake(site, report, key, units):
    """Call it with the scheduler paused, so that taking in and measuring are counted apart."""
    from experiments.core import sql
    from experiments.services import measuring

    def send(body):
        headers = {"Content-Type": "application/json"}
        return site.api.post("/api/v1/events", content=body, headers=headers).json()["accepted"]

    bodies, web, postgres = _bodies(site, key, units), large.part(site, "web"), postgres_of(site)
    site.sql("CHECKPOINT")
    ((position, since),) = site.sql("SELECT pg_current_wal_lsn(), now()")
    with cpu_of(report, "intake", EVENTS, web=web, PostgreSQL=postgres):
        began = time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as senders:
            assert sum(senders.map(send, bodies)) == EVENTS
        report.add("intake, over HTTP", EVENTS / (time.perf_counter() - began), "events/s")
    ((written,),) = site.sql("SELECT pg_current_wal_lsn() - %s::pg_lsn", [position])
    report.add("intake: WAL, just after a checkpoint", written / EVENTS, "bytes/event")
    peak = max(status_megabytes(one, "VmHWM") for one in (web, *web.children(recursive=True)))
    report.add("a web process's peak memory", peak, "MB")

    with cpu_of(report, "roll-up", EVENTS, PostgreSQL=postgres):
        began, cpu = time.perf_counter(), time.process_time()
        while measuring.absorb(60) or sql.value("SELECT true FROM touch LIMIT 1"):
            pass
        report.add("roll-up of those events", EVENTS / (time.perf_counter() - began), "events/s")
        report.add(
            "roll-up: CPU in the worker", (time.process_time() - cpu) / EVENTS * 1e6, "µs/event"
        )
    return since


def storage(site, report, since):
    """Of the events that `intake` sent, copied to a table whose index grows as the log's does."""
    from experiments.archive import retention
    from experiments.archive.store import Folder
    from experiments.core import sql
    from experiments.logs.partitions import Partition

    sql.execute("CREATE TEMPORARY TABLE sample (LIKE event INCLUDING INDEXES)")
    count = sql.execute(
        "INSERT INTO sample SELECT * FROM event WHERE at >= %(since)s AND id IS NOT NULL "
        "ORDER BY seq",
        {"since": since},
    )
    table, whole = sql.rows("SELECT pg_relation_size('sample'), pg_total_relation_size('sample')")[
        0
    ]
    report.add("on disk: the table", table / count, "bytes/event")
    report.add("on disk: its index", (whole - table) / count, "bytes/event")

    def per_row(name):
        return sql.value(f"SELECT pg_total_relation_size('{name}') / count(*) FROM {name}")

    report.add("on disk: the key against duplicates", per_row("event_key"), "bytes/event")
    report.add("on disk: an exposure", per_row("exposure"), "bytes/unit")
    report.add("on disk: a value of one metric", per_row("unit_value"), "bytes/unit")
    with tempfile.TemporaryDirectory() as folder:
        with cpu_of(report, "archiving", count, PostgreSQL=postgres_of(site)):
            began, cpu = time.perf_counter(), time.process_time()
            sample = Partition("event", "sample", None, None)
            files = retention.copy_blocks(Folder(Path(folder)), sample, 0, 2**31)
            report.add("archiving, verified", count / (time.perf_counter() - began), "events/s")
            report.add(
                "archiving: CPU in the worker",
                (time.process_time() - cpu) / count * 1e6,
                "µs/event",
            )
        report.add("in Parquet", sum(file.size for file in files) / count, "bytes/event")
        for file in files:
            file.delete()
