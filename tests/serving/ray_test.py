"""examples/ray on a cluster of two nodes, both on loopback."""

import contextlib
import http.client
import json
import os
import signal
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import transformers
from wheels import Environment, wheel_of

from tests.serving.servers import PATIENCE, Server, interpreter_count, wheel_folder

TEXT = "a good film"
CLIENTS = 4
HEAD = "127.0.0.1:6379"
# Without these, Ray reports its use, probes a public address to learn its own, and asks DNS for
# the machine's name.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GRPC_DNS_RESOLVER": "native",
    "RES_OPTIONS": "attempts:0",
}
COMMAND = "from ray.{}.scripts import cli; cli()"
CLUSTER = """
import signal
from ray.cluster_utils import Cluster

node = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
head = {"gcs_server_port": 6379, "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=node | head)
cluster.add_node(**node)
print("Both nodes run.", flush=True)
signal.pause()
"""


def install(folder):
    environment = Environment(folder)
    environment.install(wheel_of("interpreter/python/wheel"), wheel_of("examples/classify/wheel"))
    for package in wheel_folder("ray").iterdir():
        (environment.site / package.name).unlink(missing_ok=True)
        (environment.site / package.name).symlink_to(package)
    (environment.site / "service.py").symlink_to(Path("examples/ray/service.py").absolute())
    return folder / "bin/python"


def save_classifier(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *TEXT.split()]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    config = transformers.DistilBertConfig(dim=24, hidden_dim=8, n_layers=1, initializer_range=0.5)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(folder)
    return folder


def classify(text):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", 8000, PATIENCE)) as client:
        client.request("POST", "/", text)
        response = client.getresponse()
        return response.status, response.read()


def replicas_of(cluster):
    """The processes that it has started, and that hold a pool of two."""
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_ours = os.getsid(int(entry.name)) == cluster.process.pid
            if is_ours and interpreter_count(entry.name) == 2:
                found.add(int(entry.name))
    return found


@pytest.fixture
def start(tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this in Bazel's sandbox."
    python = install(tmp_path / "environment")
    # With no such file, Ray asks the metadata services of clouds where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = QUIET | {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "HF_HUB_OFFLINE": "1"}
    variables["RAY_worker_niceness"] = "0"  # Or on a busy machine they would hardly run.
    with contextlib.ExitStack() as servers:
        # A short path, as Ray keeps its sockets there.
        variables["RAY_TMPDIR"] = servers.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))

        def run(source, *arguments):
            command = [python, "-c", source, *arguments]
            return servers.enter_context(Server(command, cwd=tmp_path, env=variables))

        yield run


def kill_under_load(replica, service, expected):
    """Returns how many requests failed, once many more have been answered."""
    statuses, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            status, body = classify(TEXT)
            assert status != 200 or json.loads(body) == pytest.approx(expected, abs=1e-5)
            statuses.append(status)

    def wait_for_answers():
        enough = statuses.count(200) + 30
        service.wait_until(lambda: statuses.count(200) > enough or any(c.done() for c in clients))

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(keep_asking) for _ in range(CLIENTS)]
        try:
            wait_for_answers()
            os.kill(replica, signal.SIGKILL)
            wait_for_answers()
        finally:
            done.set()
    for client in clients:
        client.result()
    return len(statuses) - statuses.count(200)


def test_the_service_recovers_from_a_replica_that_is_killed_under_load(start, tmp_path):
    model = save_classifier(tmp_path / "model")
    (expected,) = transformers.pipeline("text-classification", str(model))(TEXT)
    assert start(COMMAND.format("scripts"), "get-auth-token", "--generate").status() == 0
    cluster = start(CLUSTER)
    cluster.wait_for_log("Both nodes run")
    arguments = ["service:build", "replicas=2", "interpreters=2", f"model={model}"]
    service = start(COMMAND.format("serve"), "run", f"--address={HEAD}", *arguments)
    service.wait_for_log("is ready at")
    assert classify(" ") == (400, b'{"error":"The text is blank."}')

    # After the second kill, only a replacement can answer.
    first, second = replicas_of(cluster)
    failed = [kill_under_load(each, service, expected) for each in (first, second)]
    print(f"Requests that failed with each kill: {failed}")
    assert max(failed) <= CLIENTS  # only those that were under way
