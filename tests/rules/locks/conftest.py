import pytest

from tests.e2e.mock_index import mock_index
from tests.rules.locks.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "Zoë's project")


@pytest.fixture
def index(project, tmp_path):
    """pip's index, whose links carry no hashes."""
    with mock_index(tmp_path / "index") as served:
        project.environment["PIP_INDEX_URL"] = served.url
        yield served
