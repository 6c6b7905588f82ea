import pytest

from tests.e2e.second_bazel import CHECKOUT, OFFLINE, Bazel


@pytest.fixture(scope="module")
def start_bazel(tmp_path_factory):
    started = []

    def start(workspace=CHECKOUT, options=OFFLINE, output_base=None):
        output_base = output_base or tmp_path_factory.mktemp("output_base")
        started.append(Bazel(workspace, output_base, options))
        return started[-1]

    yield start
    for bazel in started:
        bazel.remove()
