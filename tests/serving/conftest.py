"""Fixtures for the tests of `torch-deploy serve`."""

import pytest

from tests.serving.asgi_clients import installed, start, write_app


@pytest.fixture
def programs(tmp_path_factory):
    return installed(tmp_path_factory.getbasetemp())


@pytest.fixture
def serve(programs, tmp_path):
    write_app(tmp_path)
    command = [programs / "torch-deploy", "serve", "--interpreters=2", "--port=0"]
    return lambda *options, app="app:app", **env: start(tmp_path, *command, app, *options, **env)
