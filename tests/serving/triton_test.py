"""backend.tar in the real tritonserver. The stock Python backend says what is right."""

import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.serving.servers import interpreter_count, mapped_weights_mib, shared_weights_mib
from tests.serving.tritonserver import Triton, http, instances, parameter, source_of, tensor_config

Failure = http.InferenceServerException
NUMBERS = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64".split()  # noqa: SIM905
PROBE = tensor_config("input", "SOURCE", "STRING") + tensor_config("output", "OUT", "STRING")
FLOATS = tensor_config("input", "IN", "FP32") + tensor_config("output", "OUT", "FP32")
ONE_TO_FOUR = {"IN": np.arange(1, 5, dtype=np.float32)}


def started(folder, backend):
    with Triton(folder, backend) as server:
        server.load("probe", source_of("probe"), PROBE + instances(1))
        yield server


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    yield from started(tmp_path_factory.mktemp("our tríton"), "torch_deploy")


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    yield from started(tmp_path_factory.mktemp("stock"), "python")


@pytest.fixture
def alike(ours, stock):
    """Runs a function on both servers, and returns what they agree on."""

    def compare(observe):
        expected = observe(stock)
        assert observe(ours) == expected
        return expected

    return compare


def run(server, source, model="probe", **options):
    return server.infer(model, {"SOURCE": np.array([source], object)}, **options)


def value_of(server, expression, **options):
    result = run(server, f"say(attempt(lambda: {expression}))", **options)
    return result.as_numpy("OUT")[0].decode()


def failure_of(function, *args, **kwargs):
    with pytest.raises(Failure) as caught:
        function(*args, **kwargs)
    return caught.value.status(), caught.value.message()


def test_every_type_and_shape_crosses(alike):
    import ml_dtypes

    types = {name: http.triton_to_np_dtype(name) for name in NUMBERS} | {"BF16": ml_dtypes.bfloat16}
    config = "".join(
        tensor_config("input", name, name, [-1, -1], "optional: true")
        + tensor_config("output", name.lower(), name, [-1, -1])
        for name in [*types, "STRING"]
    )
    cases = [
        {name: np.arange(6).reshape(2, 3).astype(kind) for name, kind in types.items()},
        {"STRING": np.array([[b"", b"\0\xff\0"], ["é".encode(), b"x" * 70000]], object)},
        {"FP32": np.random.default_rng(0).random((1024, 1024), np.float32)},
        {"INT8": np.zeros((0, 3), np.int8)},
    ]

    def observe(server):
        server.load("echo", source_of("echo"), config + instances(1))
        results = [server.infer("echo", case) for case in cases]
        for case, result in zip(cases, results, strict=True):
            for name, array in case.items():
                np.testing.assert_array_equal(result.as_numpy(name.lower()), array, strict=True)
        results.append(server.infer("echo", cases[0], outputs=[http.InferRequestedOutput("fp16")]))
        return [sorted(each.get_response()["outputs"], key=str) for each in results]

    assert [each["name"] for each in alike(observe)[-1]] == ["fp16"]


@pytest.mark.parametrize(
    "expression",
    [
        "sorted((self.args | {'model_config': 0, 'model_repository': 0}).items())",
        "self.args['model_repository'].split('/')[-2:], pb_utils.get_model_dir().split('/')[-3:]",
        "pb_utils.get_input_config_by_name(json.loads(self.args['model_config']), 'SOURCE')",
        "pb_utils.get_output_config_by_name(json.loads(self.args['model_config']), 'absent')",
        "pb_utils.using_decoupled_model_transaction_policy(json.loads(self.args['model_config']))",
        "__name__",
        "request.request_id(), request.correlation_id(), request.flags(), request.timeout()",
        "request.requested_output_names(), request.is_cancelled(), request.parameters()",
        "pb_utils.get_input_tensor_by_name(request, 'absent')",
        "[(t.name(), t.shape(), t.is_cpu()) for t in request.inputs()]",
        "[(t.as_numpy().dtype.name, t.as_numpy().flags.writeable) for t in request.inputs()]",
        "pb_utils.TRITON_STRING_TO_NUMPY == {k: pb_utils.triton_string_to_numpy(k) for k in"
        " pb_utils.TRITON_STRING_TO_NUMPY}",
        "{k: np.dtype(v).name for k, v in pb_utils.TRITON_STRING_TO_NUMPY.items()}",
        "[pb_utils.numpy_to_triton_type(pb_utils.triton_to_numpy_type(n)) for n in range(1, 14)]",
        "pb_utils.triton_to_numpy_type(14), pb_utils.numpy_to_triton_type(np.complex64)",
        "pb_utils.serialize_byte_tensor(np.array([['é', 1], [b'\\0', None]], object).T)",
        "pb_utils.deserialize_bytes_tensor(b'\\1\\0\\0\\0a\\0\\0\\0\\0').tolist()",
        "pb_utils.Tensor('t', np.arange(6).reshape(2, 3).T).as_numpy().strides",
        "pb_utils.Tensor('t', np.array(1.0)).shape()",
        "pb_utils.Tensor.from_dlpack('t', np.ones((2, 3)).T)",
        "request.inputs()[0].to_dlpack()",
        "pb_utils.Tensor('', np.ones(1))",
        "pb_utils.Tensor('t', [1])",
        "pb_utils.InferenceResponse([1])",
        "pb_utils.InferenceResponse([], 'text')",
        "pb_utils.TritonError(ValueError())",
        "pb_utils.TritonError('m').message(), int(pb_utils.TritonError('m').code())",
        "pb_utils.InferenceResponse(error=pb_utils.TritonError('m')).has_error()",
        "pb_utils.get_output_tensor_by_name(say(1)[0], 'OUT').shape(), say(1)[0].has_error()",
        "pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START",
        "pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END",
        "configured(lambda c: c.set_max_batch_size(8))",
        "configured(lambda c: c.set_max_batch_size(2))",
        "configured(lambda c: c.set_dynamic_batching())",
        "configured(lambda c: c.set_dynamic_batching(), sequence_batching={})",
        "configured(lambda c: c.add_input(dict(name='z', data_type='TYPE_BOOL', dims=[1])))",
        "configured(lambda c: c.add_input(dict(name='x', data_type='TYPE_BOOL', dims=[2])))",
        "configured(lambda c: c.add_input(dict(name='x', data_type='TYPE_FP32', dims=[3])))",
        "configured(lambda c: c.add_input(dict(name='x', dims=[2])))",
        "configured(lambda c: c.add_output(dict(name='y', data_type='TYPE_BOOL', dims=[1])))",
        "configured(lambda c: c.add_output(dict(name='y', data_type='', dims=[], optional=True)))",
        "configured(lambda c: c.set_model_transaction_policy(dict(decoupled=False)))",
        "configured(lambda c: c.set_model_transaction_policy(dict(other=False)))",
    ],
)
def test_the_module_behaves_alike(alike, expression):
    assert "NameError" not in alike(lambda server: value_of(server, f"({expression})"))


def test_numpy_speaks_dlpack_with_a_tensor(ours):
    """This ends the stock backend's process."""
    there_and_back = "np.from_dlpack(pb_utils.Tensor.from_dlpack('t', np.arange(3))).tolist()"
    assert value_of(ours, there_and_back) == "[0, 1, 2]"


@pytest.mark.parametrize("sequence", [7, "seven"])
def test_a_request_brings_its_parameters(alike, sequence):
    options = {"request_id": "r", "sequence_id": sequence, "sequence_end": True, "timeout": 10**9}
    options["parameters"] = {"text": "é", "count": -3, "flag": True, "share": 0.25}
    fields = "request_id", "correlation_id", "flags", "timeout", "parameters"
    expression = f"[getattr(request, name)() for name in {fields}]"
    *seen, parameters = eval(alike(lambda server: value_of(server, expression, **options)))
    assert seen == ["r", sequence, 2, 10**9] and json.loads(parameters) == options["parameters"]


def test_a_response_takes_parameters_back(ours):
    parameters = {"text": "é", "count": -3, "flag": True}
    source = f"[pb_utils.InferenceResponse(say(0)[0].output_tensors(), parameters={parameters})]"
    assert run(ours, source).get_response()["parameters"] == parameters


@pytest.mark.parametrize("dtype", ["object", "'S8'"])
def test_strings_are_sent_as_they_were_when_the_tensor_was_made(alike, dtype):
    made = f"pb_utils.Tensor('OUT', array := np.array([b'mine'], {dtype}))"
    source = f"([pb_utils.InferenceResponse([{made}])], array.fill(b'theirs'))[0]"
    assert alike(lambda server: run(server, source).as_numpy("OUT").tolist()) == [b"mine"]


def test_an_input_outlives_its_request(alike):
    def observe(server):
        value_of(server, "self.kept.append(request.inputs()[0].as_numpy())")
        return value_of(server, "self.kept.pop()[0]")

    assert "self.kept.append" in alike(observe)


@pytest.mark.parametrize(
    "code",
    "UNKNOWN INTERNAL NOT_FOUND INVALID_ARG UNAVAILABLE UNSUPPORTED ALREADY_EXISTS".split(),  # noqa: SIM905
)
def test_an_error_reaches_the_client_with_its_code(alike, code):
    error = f"pb_utils.TritonError('nó', pb_utils.TritonError.{code})"
    source = f"[pb_utils.InferenceResponse(error={error})]"
    assert alike(lambda server: failure_of(run, server, source))[1] == "nó"


@pytest.mark.parametrize("error", ["ValueError('bad')", "pb_utils.TritonModelException('bad')"])
def test_an_exception_fails_the_request_and_not_the_model(alike, error):
    def observe(server):
        status, message = failure_of(run, server, f"throw({error})")
        return status, message.splitlines()[0], "model.py" in message, value_of(server, "1")

    assert alike(observe)[1].endswith(": bad")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("tuple(say(1))", "must return a list"),
        ("say(1) * 2", "2 responses for 1 requests"),
        ("[1]", "<class 'int'> for a response"),
    ],
)
def test_a_wrong_result_is_an_error(alike, ours, source, cause):
    alike(lambda server: failure_of(run, server, source)[0])
    assert cause in failure_of(run, ours, source)[1]


def test_a_model_cannot_exit_the_server(ours):
    assert "SystemExit" in failure_of(run, ours, "throw(SystemExit(1))")[1]
    assert value_of(ours, "1") == "1"


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("pb_utils.InferenceRequest(model_name='echo')", "BLS"),
        ("request.get_response_sender()", "decoupled"),
        ("pb_utils.MetricFamily.COUNTER", "MetricFamily"),
        ("pb_utils.load_model('echo')", "load_model"),
        ("pb_utils.TRITONSERVER_MEMORY_GPU", "TRITONSERVER_MEMORY_GPU"),
    ],
)
def test_what_is_left_out_is_named(ours, source, named):
    first_line = failure_of(run, ours, source)[1].splitlines()[0]
    assert named in first_line and "torch_deploy backend" in first_line


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("model_transaction_policy { decoupled: true }", "does not support decoupled"),
        (parameter("EXECUTION_ENV_PATH", "x"), "ENV_PATH"),
        (parameter("FORCE_CPU_ONLY_INPUT_TENSORS", "false"), '"yes" or "no"'),
        (parameter("CUDA_GRAPHS", "true"), 'CUDA_GRAPHS must be "yes" or "no"'),
        ('default_model_filename: "absent.py"', "no Python file absent.py"),
    ],
)
def test_a_configuration_that_cannot_work_is_refused(ours, config, named):
    assert named in failure_of(ours.load, "refused", source_of("probe"), PROBE + config)[1]


def test_a_model_whose_is_ready_would_be_ignored_is_refused(ours):
    source = "class TritonPythonModel:\n execute = is_ready = print"
    assert "is_ready" in failure_of(ours.load, "unready", source, PROBE)[1]


@pytest.mark.parametrize(
    "source", ["1 / 0", "class TritonPythonModel:\n def initialize(self, args): 1 / 0"]
)
def test_a_model_that_cannot_load_says_why(alike, source):
    def observe(server):
        status, message = failure_of(server.load, "broken", source, PROBE + instances(1))
        return status, "ZeroDivisionError: division by zero" in message, "model.py" in message

    assert all(alike(observe))


def test_the_logger_writes_to_the_servers_log(alike):
    def observe(server):
        for name in ("log", "log_info", "log_warn", "log_error", "log_verbose"):
            value_of(server, f"pb_utils.Logger.{name}('from {name}')")
        value_of(server, "pb_utils.Logger.log('from the last', pb_utils.Logger.ERROR)")
        server.wait_for_log("from the last")
        return re.findall(r'(?m)^([IWE])\d.*\] "?from ([\w ]+)', server.log())

    assert [level for level, _ in alike(observe)] == list("IIWEE")


def test_a_completed_configuration_batches_with_an_error_for_each_request(alike):
    def ask(server, value):
        try:
            return server.infer("batches", {"IN": np.int32([[value]])}).as_numpy("OUT").tolist()
        except Failure as error:
            return error.status(), error.message()

    def observe(server):
        waits_for_four = "dynamic_batching { max_queue_delay_microseconds: 200000000 }"
        server.load("batches", source_of("batches"), instances(1) + waits_for_four)
        with ThreadPoolExecutor(4) as threads:
            answers = list(threads.map(ask, [server] * 4, [1, 2, -3, 4]))
        with server.client() as client:
            config = client.get_model_config("batches")
            statistics = lambda: client.get_inference_statistics("batches")["model_stats"][0]  # noqa: E731
            server.wait_until(lambda: statistics()["execution_count"])
            sizes = [each["batch_size"] for each in statistics()["batch_stats"]]
        return answers, sizes, [config[key] for key in ("input", "output", "max_batch_size")]

    assert alike(observe)[:2] == ([[[4]], [[8]], ("400", "-3 < 0"), [[16]]], [4])


def test_an_ensemble_joins_models_whose_modules_have_the_same_names(alike):
    def observe(server):
        for name, formula in ("double", "2 * x"), ("increment", "x + 1"):
            utils = f"def apply(x): return {formula}"
            server.write(name, source_of("step"), FLOATS + instances(1), utils=utils)
        server.load_chain("both", FLOATS, "double", "increment")
        return server.infer("both", ONE_TO_FOUR).as_numpy("OUT").tolist()

    assert alike(observe) == [3, 5, 7, 9]


def test_instances_share_their_weights_until_they_are_unloaded(ours, stock):
    ours.load("linear", source_of("linear"), FLOATS + instances(2))
    stock.load("linear", source_of("linear"), FLOATS + instances(1))
    expected = stock.infer("linear", ONE_TO_FOUR).as_numpy("OUT")
    for _ in range(4):
        answer = ours.infer("linear", ONE_TO_FOUR).as_numpy("OUT")
        np.testing.assert_allclose(answer, expected, atol=1e-5)
    pid = ours.process.pid
    assert (shared_weights_mib(pid), mapped_weights_mib(pid)) == pytest.approx((4, 8), abs=0.2)
    ours.unload("linear")
    ours.wait_until(lambda: not shared_weights_mib(pid) and not mapped_weights_mib(pid))


def test_the_parameter_for_cuda_graphs_reaches_the_interpreter(ours):
    """graph_apps_test.py shows what the interpreter then does."""
    ours.load("graphs", source_of("probe"), PROBE + instances(1) + parameter("CUDA_GRAPHS", "yes"))
    flag = "__import__('sys').modules['_torch_deploy_guest.replicas.all_models']._uses_graphs"
    assert [value_of(ours, flag, model=name) for name in ("graphs", "probe")] == ["True", "False"]


def test_instances_load_together(ours):
    waits_for_the_other = """
class TritonPythonModel(TritonPythonModel):
    def initialize(self, args):
        import pathlib, time
        super().initialize(args)
        folder = pathlib.Path(args["model_repository"])
        (folder / f"{args['model_instance_name']}.began").touch()
        while len(list(folder.glob("*.began"))) < 2:
            time.sleep(0.02)
"""
    ours.load("together", source_of("probe") + waits_for_the_other, PROBE + instances(2))
    assert value_of(ours, "1", model="together") == "1"


def test_instances_that_run_out_of_memory_together_load_in_turns(ours):
    needs_all_memory = """
class TritonPythonModel(TritonPythonModel):
    def initialize(self, args):
        import os, time
        super().initialize(args)
        try:
            os.mkdir(memory := args["model_repository"] + "/memory")
        except FileExistsError:
            raise MemoryError
        time.sleep(2)
        os.rmdir(memory)
"""
    ours.load("large", source_of("probe") + needs_all_memory, PROBE + instances(3))
    assert value_of(ours, "1", model="large") == "1"


def test_instances_can_be_added_and_each_is_finalized_once(ours):
    ours.load("growing", source_of("probe"), PROBE + instances(1))
    config = ours.repository / "growing/config.pbtxt"
    config.write_text(config.read_text().replace("count: 1", "count: 3"))
    ours.load("growing")
    seen, name = set(), "self.args['model_instance_name']"
    ours.wait_until(lambda: seen.add(eval(value_of(ours, name, model="growing"))) or len(seen) > 2)
    ours.unload("growing")
    ours.wait_for_log("finalized growing", 3)
    assert sorted(re.findall(r"finalized (growing\w+)", ours.log())) == sorted(seen)


def test_the_instances_that_did_load_are_finalized_if_a_later_one_fails(ours):
    second_fails = """
class TritonPythonModel(TritonPythonModel):
    def initialize(self, args):
        super().initialize(args)
        assert args["model_instance_name"] == "half_0_0", "not the first"
"""
    source = source_of("probe") + second_fails
    assert "not the first" in failure_of(ours.load, "half", source, PROBE + instances(2))[1]
    assert ours.wait_for_log(r"finalized (half\w+)") == "half_0_0"


def test_models_that_come_and_go_under_load_end_their_interpreters(tmp_path):
    def load(name, number):
        utils = f"def apply(x): return x + {number}"
        server.load(name, source_of("step"), FLOATS + instances(2), utils=utils)

    def check(name, number):
        assert server.infer(name, ONE_TO_FOUR).as_numpy("OUT")[0] == 1 + number

    def keep_asking():
        while not done.is_set():
            check("steady", -1)

    done = threading.Event()
    with Triton(tmp_path, "torch_deploy") as server, ThreadPoolExecutor() as threads:
        load("steady", -1)
        asking = threads.submit(keep_asking)
        try:
            for number in range(int(os.environ.get("MODELS", "5"))):
                load(f"passing{number}", number)
                check(f"passing{number}", number)
                server.unload(f"passing{number}")
        finally:
            done.set()
        asking.result()
        server.wait_until(lambda: interpreter_count(server.process.pid) == 2)
    assert server.status() == 0


def test_without_packages_the_error_names_the_variable(tmp_path):
    with Triton(tmp_path, "torch_deploy", TORCH_DEPLOY_PACKAGES="") as server:
        assert "TORCH_DEPLOY_PACKAGES" in failure_of(server.load, "m", source_of("probe"), PROBE)[1]
