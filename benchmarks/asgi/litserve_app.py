"""The batched routes under LitServe, which has processes for HTTP and others for each model."""

import argparse
import importlib
import os
from typing import Annotated, Any

import fastapi
import litserve

Body = Annotated[bytes, fastapi.Body(media_type="application/octet-stream")]


class Api(litserve.LitAPI):
    def __init__(self, job: str, **options: Any) -> None:
        super().__init__(api_path=f"/{job}/batched", **options)
        self._job = job

    def setup(self, device: str) -> None:
        os.environ["JOBS"] = self._job
        functions = importlib.import_module("benchmarks.asgi.batch_functions")
        self._function = getattr(functions, self._job)

    def decode_request(self, request: Body) -> str:
        return request.decode()

    def predict(self, texts: list[str]) -> Any:
        return self._function(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--workers", type=int, required=True, help="processes for HTTP")
    parser.add_argument("--model-workers", type=int, default=6, help="processes for each model")
    parser.add_argument("--max-batch", type=int, default=64)
    parser.add_argument("--max-wait", type=float, default=0.005)
    parser.add_argument("--fast-queue", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    apis = [
        Api(job, max_batch_size=options.max_batch, batch_timeout=options.max_wait)
        for job in os.environ["JOBS"].split()
    ]
    server = litserve.LitServer(
        apis,
        devices=1,
        workers_per_device=options.model_workers,
        fast_queue=options.fast_queue,
        timeout=False,
    )
    server.run(
        "127.0.0.1", options.port, options.workers, generate_client_file=False, access_log=False
    )


if __name__ == "__main__":
    main()
