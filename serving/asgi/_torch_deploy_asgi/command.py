"""The command line."""

import argparse
import importlib.util
import logging
import os
import sys

from _torch_deploy_asgi.listeners import listen
from _torch_deploy_asgi.supervisor import supervise


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="torch-deploy")
    serve = parser.add_subparsers(dest="command", required=True).add_parser(
        "serve",
        help="run an ASGI app in every interpreter, with one copy of its weights",
        epilog="SIGTERM and Ctrl-C let the open requests finish. SIGHUP loads the app again.",
    )
    serve.add_argument("app", metavar="MODULE:APP")
    serve.add_argument("--interpreters", type=int, default=1, metavar="N", help="default: 1")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    arguments = parser.parse_args()
    if arguments.interpreters < 1:
        serve.error("--interpreters must be 1 or more")
    if not 0 <= arguments.port < 1 << 16:
        serve.error("--port must be from 0 to 65535")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    sys.path.insert(0, os.getcwd())  # as uvicorn does
    if not importlib.util.find_spec("uvicorn"):
        sys.exit("torch-deploy: serve needs uvicorn 0.58 or later, and there is none installed.")
    logging.basicConfig(level=logging.INFO, format="torch-deploy: %(message)s")
    try:
        listeners = listen(arguments.host, arguments.port, arguments.interpreters)
    except OSError as error:
        sys.exit(f"torch-deploy: Cannot listen on {arguments.host} port {arguments.port}: {error}")
    sys.exit(supervise(arguments.app, listeners))
