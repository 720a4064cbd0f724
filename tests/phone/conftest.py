import contextlib
from shutil import which

import pytest
import urllib3

from tests.phone import devices, kinds
from tests.support.service import HTTP, free_port, until


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return {name: kinds.trained(tmp_path_factory, name) for name in kinds.NAMES}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    if not which("npm"):
        pytest.skip("Node is not installed")
    # A second build would empty the page's folder while the other process serves it.
    kinds.once(tmp_path_factory, "build", lambda _: devices.build())


@pytest.fixture(scope="module")
def service(built, live, trained):
    """Serves each kind under its name, and "m", whose results differ for every sample."""
    for name, release in trained.items():
        live.publish(release.folder, name)
    return live


@pytest.fixture
def node(service, tmp_path):
    """Each call is a new process, and those of one test share a cache."""
    defaults = {"cache": tmp_path, "url": service.url, "key": service.key, "publisher": service.publisher}
    return lambda code, **given: devices.node(code, **defaults | given)


# Playwright keeps an event loop running in this thread, which must not outlast these tests.
@pytest.fixture(scope="module")
def browser(built):
    if not devices.CHROMIUM:
        pytest.skip("Chromium is not installed")
    with devices.chromium(f"--js-flags={' '.join(devices.QUICK_START)}") as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(**devices.PHONE) as context:
        context.set_default_timeout(60_000)
        page, crashes = context.new_page(), []
        page.on("pageerror", lambda error: crashes.append(error))
        yield page
        assert not crashes


@pytest.fixture(scope="module")
def site(built, tmp_path_factory):
    with devices.site(tmp_path_factory.mktemp("site")) as url:
        yield url


@pytest.fixture(scope="module")
def access(service, site):
    """The client's options for a second web process, which lists the site's origin."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    web = service.start("web", "--port", port, wait=False, CUTLAYER_CORS_ORIGINS=f"{site},{devices.local(site)}")

    def ready():
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return HTTP.request("GET", f"{url}/readyz").status == 200

    until(ready)
    yield {"url": devices.outside(url), "key": service.token(), "publisher": service.publisher}
    service.stop(web)
