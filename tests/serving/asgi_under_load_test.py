"""Reloads and crashes while clients keep asking. RELOADS and CRASHES say how many."""

import http.client
import json
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.serving.asgi_clients import (
    SERVING,
    connection,
    connection_to,
    get,
    open_stream,
    who,
    workers_of,
    write_app,
)
from tests.serving.servers import children_of, is_running


def footprint(server):
    """The private MiB of all its processes, and the supervisor's descriptors."""
    pid = server.process.pid
    rollups = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in (pid, *children_of(pid)))
    kib = sum(int(re.search(r"Anonymous: +(\d+)", each)[1]) for each in rollups)
    return kib / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def assert_flat(footprints):
    mib, descriptors = zip(*footprints, strict=True)
    print("MiB:", *map(round, mib))
    assert mib[-1] < 1.05 * mib[0] and descriptors[-1] <= descriptors[0], footprints


def test_sighup_reloads_under_load_with_no_failed_request(serve, tmp_path):
    done = threading.Event()

    def keep_asking(port, headers):
        versions = set()
        with connection(port) as client:
            while not done.is_set():
                client.request("GET", "/who", headers=headers)
                versions.add(json.load(client.getresponse())["version"])
        return versions

    with serve() as server, ThreadPoolExecutor(4) as threads:
        port, sizes = server.wait_for_log(SERVING), []
        versions = range(2, 2 + int(os.environ.get("RELOADS", "3")))
        kinds = [{}, {"connection": "close"}] * 2
        clients = [threads.submit(keep_asking, port, headers) for headers in kinds]
        try:
            for version in versions:
                with open_stream(port, f"go{version}") as stream:
                    write_app(tmp_path, version)
                    server.process.send_signal(signal.SIGHUP)
                    server.wait_for_log(SERVING, version)
                    server.wait_for_log("Waiting for connections to close", version - 1)
                    (tmp_path / f"go{version}").touch()
                    assert stream.read() == b"last\n"
                server.wait_for_log("The old workers have ended", version - 1)
                assert who(port)["version"] == version
                sizes.append(footprint(server))
        finally:
            done.set()
        assert all(client.result() >= set(versions) for client in clients)
        assert len(children_of(server.process.pid)) == 1
        assert_flat(sizes)
        assert "Traceback" not in server.log()

        (tmp_path / "settings.py").write_text("import half_written")
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("No module named 'half_written'")
        server.wait_for_log("The old workers go on")
        assert who(port)["version"] == versions[-1]


def test_a_crash_under_load_fails_only_the_requests_in_that_process(serve, tmp_path):
    done, answered = threading.Event(), set()
    # For each request that has failed: its process if that is known, and when it began and failed.
    failures = []

    def keep_asking(port, requests_per_connection):
        while not done.is_set():
            process, began = None, time.monotonic()
            try:
                with connection(port) as client:
                    for _ in range(requests_per_connection):
                        answered.add(process := get(client, "/who")["process"])
            except (ConnectionResetError, BrokenPipeError, http.client.IncompleteRead):
                failures.append((process, began, time.monotonic()))

    with serve("--processes=2") as server, ThreadPoolExecutor(4) as threads:
        port, sizes, crashes = server.wait_for_log(SERVING), [], {}
        clients = [threads.submit(keep_asking, port, count) for count in (1, 1, 50, 50)]
        try:
            for number in range(int(os.environ.get("CRASHES", "2"))):
                # The older process goes, so both places have their crashes.
                doomed, spared = sorted(workers_of(server, port), key=lambda each: each["process"])
                server.wait_until(lambda: len(answered) == 2 + len(crashes))
                sizes.append(footprint(server))
                with connection_to(port, doomed) as first, connection_to(port, spared) as second:
                    second.request("GET", f"/stream?until=go{number}")
                    asked_at, pid = time.monotonic(), doomed["process"]
                    with pytest.raises(ConnectionError):
                        get(first, "/crash")
                    server.wait_until(lambda pid=pid: not is_running(pid))
                    crashes[pid] = asked_at, time.monotonic()
                    (tmp_path / f"go{number}").touch()
                    assert second.getresponse().read() == b"first\nlast\n"
            workers_of(server, port)
            sizes.append(footprint(server))
        finally:
            done.set()
        for client in clients:
            client.result()
        assert len(children_of(server.process.pid)) == 2 and "in crash" in server.log()
    assert_flat(sizes)
    print(len(failures), "requests have failed in", len(crashes), "crashes")
    assert len(failures) <= len(clients) * len(crashes)
    for process, began, failed in failures:
        # A connection that has had no answer can only have been accepted by a living process.
        suspects = crashes.values() if process is None else [crashes[process]]
        assert any(began < gone and failed > asked for asked, gone in suspects)
