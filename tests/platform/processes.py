"""A site's own processes, found by descent from the one that the test started."""

from contextlib import suppress

import psutil

from tests.support.waiting import wait_until


def family(site):
    parent = psutil.Process(site.process.pid)
    return [parent, *parent.children(recursive=True)]


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline()).strip()
    return ""


def child_named(site, name):
    children = psutil.Process(site.process.pid).children()
    return next((child for child in children if name in title(child)), None)


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(processes):
    wait_until(lambda: not any(map(is_alive, processes)))
