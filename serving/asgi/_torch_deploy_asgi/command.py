"""The command line. Its options are those of uvicorn's own command, and a few more."""

import contextlib
import copy
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

import click
import uvicorn

from _torch_deploy_asgi.supervisor import Plan, Supervisor

_OWN_OPTIONS = [
    click.Option(
        ["--workers", "--interpreters", "workers"],
        type=int,
        help="How many interpreters in all. By default $WEB_CONCURRENCY, or one for each process.",
    ),
    click.Option(
        ["--processes"],
        type=int,
        help="Spread the interpreters over this many processes, so that a crash ends only some. By"
        " default 1, or one for each of --devices.",
    ),
    click.Option(
        ["--devices"],
        metavar="0,1",
        help="The GPUs to use. Each gets one process, which sees only that GPU.",
    ),
    click.Option(
        ["--batch-interpreters"],
        type=click.IntRange(min=0),
        help="How many more interpreters run the app's batched functions. By default one for every"
        " two workers on a GPU, and one for each on the CPU. With 0, calls are not joined.",
    ),
    click.Option(
        ["--cuda-graphs"], is_flag=True, help="Replay the app's torch.nn.Modules as CUDA graphs."
    ),
]
_SIGNALS = (
    "SIGTERM and Ctrl-C let the open requests finish. SIGHUP loads the app again. SIGUSR1 logs"
    " every interpreter's stack."
)


def _serve(
    processes: int | None,
    devices: str | None,
    batch_interpreters: int | None,
    cuda_graphs: bool,
    app_dir: str,
    workers: int | None,
    **options: Any,
) -> None:
    if options["reload"]:
        raise click.UsageError(
            "--reload is not supported: it runs one worker, which has nothing to share. Use"
            " uvicorn --reload while you develop, and send SIGHUP to load a served app again."
        )
    if not 0 <= options["port"] < 1 << 16:
        raise click.UsageError("--port must be from 0 to 65535")
    if options["log_config"] is None:
        del options["log_config"]
    sys.path.insert(0, app_dir)
    config = uvicorn.Config(workers=workers, **options)  # It also loads --env-file, for all.
    if workers is None and "WEB_CONCURRENCY" in os.environ:
        workers = config.workers
    plan = Plan(*_deal(workers, processes, devices), batch_interpreters, cuda_graphs)
    with _listening(config) as listener:
        sys.exit(Supervisor(options | {"env_file": None}, listener, plan).run())


def _deal(
    workers: int | None, processes: int | None, devices: str | None
) -> tuple[int, list[str | None]]:
    """Returns how many workers there are, and each process's GPU."""
    gpus = [] if devices is None else [_gpu_named(name.strip()) for name in devices.split(",")]
    processes = len(gpus) or 1 if processes is None else processes
    workers = processes if workers is None else workers
    if processes < max(len(gpus), 1):
        raise click.UsageError("--processes must be 1 or more, and one for each of --devices")
    if workers < processes:
        raise click.UsageError("--interpreters must be 1 or more, and one for each process")
    return workers, [gpus[at % len(gpus)] if gpus else None for at in range(processes)]


def _gpu_named(name: str) -> str:
    """As CUDA_VISIBLE_DEVICES would name it. A number counts among the GPUs that are visible."""
    if name.startswith(("GPU-", "MIG-")):
        return name
    if not name.isdecimal():
        raise click.UsageError(f"--devices must be numbers or UUIDs of GPUs, and has {name!r}")
    if (variable := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return name
    visible = [each.strip() for each in variable.split(",") if each.strip()]
    if int(name) >= len(visible):
        raise click.UsageError(
            f"--devices must be below {len(visible)}, since CUDA_VISIBLE_DEVICES is {variable!r}"
        )
    return visible[int(name)]


@contextlib.contextmanager
def _listening(config: uvicorn.Config) -> Iterator[socket.socket]:
    try:
        # From the descriptor, Python finds the true family. uvicorn takes any --fd for a Unix one.
        listener = socket.socket(fileno=config.bind_socket().detach())
        listener.listen(config.backlog)
    except SystemExit:  # uvicorn has logged the cause.
        sys.exit(1)
    except OSError as error:
        raise click.ClickException(f"Cannot listen: {error}") from None
    if config.uds is None and config.fd is not None and config.fd > 2:
        os.close(config.fd)  # or the port would stay open during a stop
    try:
        yield listener
    finally:
        if config.uds is not None:
            with contextlib.suppress(FileNotFoundError):
                os.remove(config.uds)


def main() -> None:
    theirs = [copy.copy(each) for each in uvicorn.main.params if each.name != "workers"]
    for each in theirs:
        each.hidden = each.name.startswith("reload")
    serve = click.Command(
        "serve",
        context_settings=uvicorn.main.context_settings,
        callback=_serve,
        params=[*_OWN_OPTIONS, *theirs],
        help="Run an ASGI app as `uvicorn --workers` does, with one copy of its weights.",
        epilog=_SIGNALS,
    )
    click.Group("torch-deploy", [serve]).main(prog_name="torch-deploy")
