import pytest
import torch_deploy


@pytest.fixture
def pool():
    """Closed pools' interpreters are recycled, so one for each test costs little."""
    with torch_deploy.Pool(2) as opened:
        yield opened
