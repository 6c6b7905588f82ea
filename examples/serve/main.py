"""Serves classification and streamed generation over HTTP, from a pool of interpreters."""

import argparse
import logging
import os
import socket
import sys

import torch_deploy
import uvicorn

from examples.serve.app import create_app

STUCK_AFTER = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--interpreters", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--classifier", default="", metavar="NAME_OR_FOLDER")
    parser.add_argument("--generator", default="", metavar="NAME_OR_FOLDER")
    parser.add_argument("--queue-limit", type=int, default=64, help="more waiting calls get a 503")
    parser.add_argument("--streams", type=int, default=16, help="how many each interpreter serves")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one request")
    return parser.parse_args()


def log(record: torch_deploy.LogRecord) -> None:
    logging.getLogger(record.logger).log(
        record.level, "[%d] %s", record.interpreter, record.message
    )


def serve(options: argparse.Namespace) -> None:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    listener = socket.create_server((options.host, options.port), family=family)
    with torch_deploy.Pool(
        options.interpreters,
        devices=options.device,
        queue_limit=options.queue_limit,
        log_sink=log,
        stuck_after=STUCK_AFTER,
    ) as pool:

        def replicate(factory: str, model: str, graphs: bool = False) -> torch_deploy.Replicated:
            replicated = pool.replicate(
                factory,
                (model, options.device),
                share="parameters",
                cuda_graphs=graphs,
                concurrency=options.streams,
            )
            return replicated.with_options(timeout=options.timeout)

        classifier = replicate(
            "examples.classify.classifier:Classifier", options.classifier, graphs=True
        )
        generator = replicate("examples.serve.generator:Generator", options.generator)
        if fill := classifier.attr("fill")():
            classifier = classifier.batched(32, retry_alone=True, pad=torch_deploy.Pad(fill))
        classifier.attr("warm_up").update()  # which a replacement repeats
        app = create_app(pool, classifier, generator)
        print(f"Serving on {options.host}, port {listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app)).run([listener])


def main() -> None:
    options = parse_arguments()
    # `bazel run` starts a program in its runfiles.
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    logging.basicConfig()
    try:
        serve(options)
    except (OSError, OverflowError, ValueError, torch_deploy.PoolError) as error:
        sys.exit(f"serve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
