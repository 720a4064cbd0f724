import os

# Before torch loads. Its threads spin while they wait, which is ruinous beside the processes that tests start.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from cutlayer.service.ledger.database import Ledger
from cutlayer.service.settings import Settings
from tests.support import releases
from tests.support.network import Receiver
from tests.support.postgresql import PostgreSQL
from tests.support.service import Service

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def packaged_release(tmp_path_factory):
    return releases.packaged(tmp_path_factory.mktemp("packaged"))


@pytest.fixture(scope="session")
def float_release(packaged_release, tmp_path_factory):
    """Six floats, and two built-in heads."""
    return releases.with_heads(packaged_release, tmp_path_factory.mktemp("floats"), names=("default", "other: head"))


@pytest.fixture(scope="session")
def other_release(tmp_path_factory):
    """As `float_release`, with another extractor."""
    source = releases.packaged(tmp_path_factory.mktemp("other-packaged"), seed=1)
    return releases.with_heads(source, tmp_path_factory.mktemp("other"), seed=1)


@pytest.fixture(scope="session")
def coded_release(tmp_path_factory):
    """A release from `train`: its folder, and samples with their true labels."""
    from cutlayer.training import train

    folder, random = tmp_path_factory.mktemp("coded"), np.random.default_rng(0)
    kind = random.integers(3, size=600)
    x = (random.normal(size=(3, 20)) * 3)[kind] + random.normal(size=(600, 20))
    labels = np.array(["red", "green", "blue"])[kind]
    np.savez(folder / "data.npz", x=x.astype("float32"), colour=labels)
    train(folder / "data.npz", label="colour", out=folder / "release", seed=0)
    return folder / "release", x.astype("float32"), labels


@pytest.fixture(scope="session")
def live(tmp_path_factory, float_release, packaged_release, coded_release):
    """One running service for the tests that disturb nothing. It serves "m", "packaged" and "coded"."""
    with Service(tmp_path_factory.mktemp("live"), webhook_retries="0.2,0.2", webhook_seconds=2) as service:
        service.version = service.publish(float_release, "m")
        service.packaged = service.publish(packaged_release, "packaged")
        service.coded = service.publish(coded_release[0], "coded")
        service.start("up")
        yield service


@pytest.fixture
def make_service(tmp_path, float_release):
    """Makes a service of a test's own, with "m" published and no role started."""
    made = []

    def make(*arguments, **settings):
        made.append(service := Service(tmp_path / str(len(made)), *arguments, **settings).__enter__())
        service.version = service.publish(float_release, "m")
        return service

    yield make
    for service in made:
        service.close()


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Runs a test twice: with "" for the home's SQLite, and with an empty PostgreSQL database."""
    return request.getfixturevalue("postgresql").new_database() if request.param == "postgresql" else ""


@pytest.fixture
def ledger(tmp_path, database_url):
    """An empty ledger of each kind, with no Redis."""
    opened = Ledger.open(Settings(home=str(tmp_path / "ledger-home"), database_url=database_url))
    yield opened
    opened.close()
