"""The real tritonserver, with our backend or with the stock Python one."""

import contextlib
import re
import shutil
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import numpy

from tests.serving.servers import PATIENCE, Server, free_port, is_refused, wheel_folder

CLIENTS = wheel_folder("serving_clients")
sys.path.append(str(CLIENTS))
import tritonclient.http as http  # noqa: E402

TRITON = wheel_folder("tritonserver") / "pytriton/tritonserver"
PACKAGES = Path(numpy.__file__).parent.parent
BACKEND = Path(__file__).parents[2] / "serving/triton/backend.tar"


def _install_ours(folder):
    with tarfile.open(BACKEND) as archive:
        archive.extractall(folder / "backends", filter="data")
    return {"TORCH_DEPLOY_PACKAGES": str(PACKAGES)}


def _install_stock(folder):
    backend = shutil.copytree(TRITON / "backends/python", folder / "backends/python")
    stubs = TRITON / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stubs / "triton_python_backend_stub", backend)
    venv.create(folder / "venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
    packages = {each.name: each for each in (*PACKAGES.iterdir(), *CLIENTS.glob("numpy*"))}
    for name, package in packages.items():
        (site / name).symlink_to(package)
    libraries = f"{sys.base_prefix}/lib:{TRITON.parents[1]}/nvidia_pytriton.libs"
    return {"PATH": f"{folder}/venv/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": libraries}


class Triton(Server):
    def __init__(self, folder, backend, **variables):
        self.backend, self.repository, self.port = backend, folder / "models", free_port()
        self.repository.mkdir(parents=True)
        needed = {"torch_deploy": _install_ours, "python": _install_stock}[backend](folder)
        command = [
            (TRITON / "bin/tritonserver").resolve(),
            f"--backend-directory={folder}/backends",
            f"--model-repository={self.repository}",
            "--model-control-mode=explicit",
            "--http-address=127.0.0.1",
            f"--http-port={self.port}",
            "--allow-grpc=false",
            "--allow-metrics=false",
        ]
        super().__init__(command, cwd="/", env=needed | variables)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self)
            self.wait_until(lambda: not is_refused(self.port))
            stack.pop_all()
        return self

    def __exit__(self, *exception):
        self.process.terminate()  # Or the stock backend would leave its files in /dev/shm.
        try:
            self.status()
        finally:
            super().__exit__(*exception)

    def client(self):
        """For one thread."""
        return http.InferenceServerClient(f"127.0.0.1:{self.port}", network_timeout=PATIENCE)

    def write(self, name, source, config="", **modules):
        folder = self.repository / name / "1"
        folder.mkdir(parents=True, exist_ok=True)
        for module, text in {"model": source, **modules}.items():
            (folder / f"{module}.py").write_text(text)
        (folder.parent / "config.pbtxt").write_text(f'backend: "{self.backend}"\n{config}')

    def load(self, name, *contents, **modules):
        if contents:
            self.write(name, *contents, **modules)
        with self.client() as client:
            client.load_model(name)

    def load_chain(self, name, config, first, second):
        """An ensemble, in which the first model's OUT is the second's IN."""
        outputs = {each: each for each in re.findall(r'output { name: "(\w+)"', config)}
        steps = _step(first, "IN", {"OUT": "MIDDLE"}) + _step(second, "MIDDLE", outputs)
        (self.repository / name / "1").mkdir(parents=True)
        (self.repository / name / "config.pbtxt").write_text(
            f'platform: "ensemble" {config} ensemble_scheduling {{ {steps} }}'
        )
        self.load(name)

    def unload(self, name):
        """Triton's own call does not wait."""
        with self.client() as client:
            client.unload_model(name)
            gone = {"name": name, "state": "UNAVAILABLE"}.items()
            self.wait_until(
                lambda: any(gone <= each.items() for each in client.get_model_repository_index())
            )

    def infer(self, name, arrays, **options):
        with self.client() as client:
            return client.infer(name, as_inputs(arrays), **options)


def _step(model, source, targets):
    maps = f'input_map {{ key: "IN" value: "{source}" }}'
    maps += "".join(f' output_map {{ key: "{key}" value: "{to}" }}' for key, to in targets.items())
    return f'step {{ model_name: "{model}" model_version: -1 {maps} }}'


def source_of(model):
    return (Path(__file__).parent / "models" / f"{model}.py").read_text()


def as_inputs(arrays):
    inputs = []
    for name, array in arrays.items():
        inputs.append(http.InferInput(name, array.shape, http.np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
    return inputs


def tensor_config(kind, name, data_type, dims=(-1,), more=""):
    return f'{kind} {{ name: "{name}" data_type: TYPE_{data_type} dims: {list(dims)} {more} }}\n'


def instances(count, kind="CPU"):
    return f"instance_group {{ kind: KIND_{kind} count: {count} }}\n"


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
