import pytest

from tests.phone import devices


# Playwright keeps an event loop running in this thread, which must not outlast these tests.
@pytest.fixture(scope="module")
def browser():
    if not devices.CHROMIUM:
        pytest.skip("Chromium is not installed")
    with devices.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(**devices.PHONE, color_scheme="dark") as context:
        context.set_default_timeout(60_000)
        yield context.new_page()
