import pytest

from cutlayer.service.ledger.mover import Mover
from tests.support.queue import reset
from tests.support.service import Service


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A Redis with no role running."""
    with Service(tmp_path_factory.mktemp("ledger")) as service:
        yield service


@pytest.fixture
def jobs(service):
    return reset(service)


@pytest.fixture
def mover(service, jobs, ledger):
    mover = Mover(service.redis, ledger)
    mover.move_all()
    return mover
