import contextlib
import tarfile
import time

import pytest
import urllib3

from cutlayer.service.registry.sign_ins import SignIns, link
from tests.phone import devices
from tests.support.console import Operator, sign_in
from tests.support.network import OutsideRedis
from tests.support.service import HTTP, free_port, until

PAGES = ["", "/workers", "/models", "/models/m", "/jobs", f"/jobs/{'0' * 32}", "/webhooks", "/usage"]


def test_the_console_is_off_until_a_sign_in_is_made_and_no_copy_of_the_data_opens_it(make_service, tmp_path):
    service = make_service()
    service.start("web")
    assert {Operator(service.url, service.key).status(path) for path in [*PAGES, "/sign-in"]} == {404}

    made = service.cli("console", "create", "ada", "--json")
    ada, stored_hash = Operator(service.url, made["secret"]), made["setting"].split(":")[2]
    assert (made["url"], ada.status()) == (f"{service.url}/console/sign-in#{ada.secret}", 200)
    for wrong in (service.key, service.token(), stored_hash, made["setting"], "clo_", ""):
        stranger, bearer = Operator(service.url, wrong), {"Authorization": f"Bearer {wrong}"}
        assert {stranger.request("GET", path, bearer).status for path in PAGES} == {401}
        assert stranger.post("/sign-in", secret=wrong).status == 401
    assert service.call("GET", "/v1/models", key=ada.secret).status == 401

    service.cli("backup", tmp_path / "state.tar")
    with tarfile.open(tmp_path / "state.tar") as backup:
        assert not [name for name in backup.getnames() if "console" in name]
    files = [service.log, *(path for path in service.settings.home_path.rglob("*") if path.is_file())]
    assert not [path for path in files if ada.secret.encode() in path.read_bytes()]

    brief = Operator(service.url, SignIns(service.settings).create("brief", 1)[1])
    until(lambda: brief.status() == 401)
    assert [row["name"] for row in service.cli("console", "list", "--json")] == ["ada"]
    service.cli("console", "revoke", "ada")
    assert ada.status() == 404


def test_another_host_takes_a_sign_in_from_its_settings_and_remembers_its_revocation(make_service, tmp_path):
    with OutsideRedis(tmp_path / "redis") as outside:
        service, port = make_service(outside.url), free_port()
        made = [SignIns(service.settings).create(name, 3600) for name in ("ada", "bob")]
        other_host = {
            "CUTLAYER_HOME": str(tmp_path / "other"),
            "CUTLAYER_CONSOLE_SIGN_INS": ",".join(sign_in.setting for sign_in, _ in made),
        }
        service.start("web", "--port", port, wait=False, **other_host)
        ada, bob = (Operator(f"http://127.0.0.1:{port}", secret) for _, secret in made)

        def opens():
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                return ada.status() == 200

        until(opens)
        service.cli("console", "revoke", "ada")
        until(lambda: ada.status() == 401)
        outside.kill()
        assert [row["name"] for row in service.cli("console", "list", "--json", **other_host)] == ["bob"]
        assert (ada.status(), bob.status(), bob.post("/sign-in", secret=bob.secret).status) == (401, 200, 303)
        assert "Check that it is running" in bob.text("/models")
        assert "on this host only" in service.cli("console", "revoke", "bob", check=False, **other_host)
        assert bob.status() == 404


def test_a_secret_in_the_place_of_a_setting_is_refused_without_being_printed(live):
    error = live.cli("web", check=False, CUTLAYER_CONSOLE_SIGN_INS="clo_abc123")
    assert "NAME:TIME:HASH" in error and "abc123" not in error


def test_a_form_needs_its_token_and_must_come_from_this_site(live):
    ada, bob = Operator.of(live), Operator.of(live)
    token, tab = ada.form_token(), {"Sec-Fetch-Dest": "document"}
    for wrong in ("", "é", bob.form_token()):
        assert ada.post("/webhooks/replay", key="k", token=wrong).status == 403
    for headers in (tab | {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.test"}):
        assert ada.post("/webhooks/replay", headers, key="k", token=token).status == 403
        assert ada.post("/sign-in", headers, secret=ada.secret).status == 403
    assert ada.post("/webhooks/replay", tab | {"Sec-Fetch-Site": "same-origin"}, key="k", token=token).status == 303
    assert ada.post("/sign-in", secret="x" * 5000).status == 413


def test_behind_a_proxy_the_cookie_is_secure_and_every_address_has_the_prefix(live):
    ada = Operator.of(live)
    proxied = {"X-Forwarded-Prefix": "/ml", "Sec-Fetch-Dest": "document", "Sec-Fetch-Site": "same-origin"}
    answer = ada.post("/sign-in", proxied | {"Origin": "https://api.example.com"}, secret=ada.secret)
    assert {"Secure", "HttpOnly", "SameSite=Strict", "Path=/ml/console"} <= set(
        answer.headers["Set-Cookie"].split("; ")
    )
    assert answer.headers["Location"] == "/ml/console"
    assert '"/console' not in ada.request("GET", "", proxied).data.decode()


def test_every_answer_has_a_policy_and_none_is_cached_or_shared(live):
    ada = Operator.of(live)
    for answer in (*(ada.request("GET", path) for path in PAGES), HTTP.request("GET", f"{live.url}/console")):
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert (answer.headers["Cache-Control"], "Access-Control-Allow-Origin" in answer.headers) == ("no-store", False)


def test_a_script_on_the_phone_pages_origin_cannot_read_the_console(live, page):
    secret = sign_in(page, live)
    assert secret not in page.url
    assert page.evaluate("document.cookie") == ""
    # Unlike the phone page, this one has no policy of its own to hold a script back.
    page.goto(f"{live.url}/healthz")
    assert page.evaluate("fetch('/console/models').then((answer) => answer.status)") == 403
    framed = """() => new Promise((done) => {
        const frame = Object.assign(document.createElement("iframe"), {src: "/console/models"});
        frame.onload = () => done(frame.contentDocument?.title ?? null);
        document.body.append(frame);
    })"""
    assert page.evaluate(framed) is None
    with page.context.expect_page() as opened:
        page.evaluate("() => { window.opened = open('/console/models'); }")
    opened.value.wait_for_selector("table")
    assert "Models" not in page.evaluate("() => { try { return opened.document.title; } catch { return ''; } }")


def test_a_browser_on_plain_http_is_told_why_it_cannot_sign_in(live, page):
    _, secret = SignIns(live.settings).create("ada", 3600)
    assert page.goto(link(devices.outside(live.url), secret)).status == 403
    assert "needs HTTPS" in page.inner_text("main")
    assert page.context.cookies() == []


def test_signing_out_forgets_the_cookie(live, page):
    sign_in(page, live)
    assert page.context.cookies()[0]["expires"] == pytest.approx(time.time() + 3600, abs=120)
    page.goto(f"{live.url}/console/models")
    page.click("text=Sign out")
    page.wait_for_selector("#sign-in")
    assert page.context.cookies() == []
