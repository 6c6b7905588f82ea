"""What a process calls in its interpreters. It imports this, and so does without uvicorn."""

from _torch_deploy_asgi.settings import Settings
from _torch_deploy_asgi.worker_table import Fault


def serve(settings: Settings, index: int, batch_channel: int) -> Fault:
    from _torch_deploy_asgi import worker

    return worker.serve(settings, index, batch_channel)


def start_batches(settings: Settings) -> None:
    from _torch_deploy_asgi import batch_worker

    batch_worker.start(settings)
