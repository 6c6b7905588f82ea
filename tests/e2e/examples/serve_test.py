"""//examples/serve, over HTTP on loopback."""

import contextlib
import http.client
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers
from prometheus_client.parser import text_string_to_metric_families

QUEUE_LIMIT = 4


@pytest.fixture(scope="module")
def port(tiny_classifier):
    command = [
        "examples/serve/serve",
        "--port=0",
        "--interpreters=2",
        "--classifier",
        tiny_classifier,
    ]
    command += [f"--queue-limit={QUEUE_LIMIT}", "--streams=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        announcement = server.stdout.readline()
        assert announcement.startswith("Serving on 127.0.0.1, port ")
        with ThreadPoolExecutor(1) as reader:
            reader.submit(server.stdout.read)
            yield int(announcement.split()[-1])
            server.send_signal(signal.SIGTERM)
        assert server.wait(60) == -signal.SIGTERM


def connect(port, route, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request("POST" if data else "GET", route, data, {"Content-Type": "application/json"})
    return connection


def request(port, route, body=None):
    with contextlib.closing(connect(port, route, body)) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def generate(port, **body):
    status, text = request(port, "/generate", body)
    assert status == 200
    return [json.loads(line)["text"] for line in text.splitlines()]


def metric(port, name, **labels):
    families = text_string_to_metric_families(request(port, "/metrics")[1])
    samples = (each for family in families for each in family.samples)
    (value,) = (each.value for each in samples if (each.name, each.labels) == (name, labels))
    return value


def test_concurrent_classifications_equal_plain_python(port, tiny_classifier):
    texts = ["a good film", "bad", "the cafe the film the cafe", "good good"]
    expected = transformers.pipeline("text-classification", str(tiny_classifier))(texts)
    calls_before = metric(port, "torch_deploy_calls_total")
    with ThreadPoolExecutor(QUEUE_LIMIT) as clients:
        answers = list(clients.map(lambda text: request(port, "/classify", {"text": text}), texts))
    for (status, body), plain in zip(answers, expected, strict=True):
        assert (status, json.loads(body)) == (200, pytest.approx(plain, abs=1e-4))
    assert metric(port, "torch_deploy_calls_total") == calls_before + len(texts)
    assert metric(port, "torch_deploy_batch_sizes_sum", model="classifier") >= len(texts)
    assert json.loads(request(port, "/health")[1])["status"] == "ok"


def test_streamed_generation_equals_plain_python(port):
    prompt = "The best way to learn is"
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokens = model.generate(
        **tokenizer(prompt, return_tensors="pt"), do_sample=False, max_new_tokens=8
    )
    pieces = generate(port, prompt=prompt, max_tokens=8)
    assert (len(pieces), prompt + "".join(pieces)) == (8, tokenizer.decode(tokens[0]))
    sampled = [
        generate(port, prompt=prompt, max_tokens=8, temperature=1, seed=s) for s in (1, 1, 2)
    ]
    assert sampled[0] == sampled[1] != sampled[2]


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/classify", b"{not json", 422),
        ("/classify", b'{"text": "\xff"}', 400),
        ("/classify", b'{"text": "\\ud800"}', 422),
        ("/classify", {"text": 5}, 422),
        ("/classify", {"text": " "}, 422),
        ("/classify", {"text": "good " * 63}, 422),
        ("/classify", {"text": "a" * 70_000}, 413),
        ("/classify", iter([b" " * 40_000] * 2), 413),
        ("/generate", b'{"prompt": "a", "temperature": NaN}', 422),
        ("/generate", {"prompt": "a", "max_tokens": 0}, 422),
        ("/generate", {"prompt": "a " * 2000}, 422),
    ],
    ids=range(11),
)
def test_malformed_and_oversized_requests(port, route, body, status):
    assert request(port, route, body)[0] == status


def wait_for(port, name, value):
    deadline = time.monotonic() + 120
    while metric(port, name) != value:
        assert time.monotonic() < deadline, f"{name} never became {value}"
        time.sleep(0.02)


def test_overload_is_a_503_and_clients_that_hang_up_free_their_interpreters(port):
    long_story = {"prompt": "Once", "max_tokens": 512}
    connections = [connect(port, "/generate", long_story) for _ in range(2 + QUEUE_LIMIT)]
    wait_for(port, "torch_deploy_queue_depth", QUEUE_LIMIT)
    status, body = request(port, "/classify", {"text": "good"})
    assert (status, "The queue is full" in body) == (503, True)
    for connection in connections:
        connection.close()
    wait_for(port, "torch_deploy_busy_interpreters", 0)
    assert request(port, "/classify", {"text": "good"})[0] == 200
