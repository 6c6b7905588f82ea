from tests.e2e.conftest import start_bazel

__all__ = ["start_bazel"]
