import re

import pytest

from cutlayer.app.console import wording
from cutlayer.formats.outputs import Result, Scored
from tests.support import releases
from tests.support.console import Operator, sign_in
from tests.support.network import OutsideRedis, Receiver
from tests.support.releases import rows
from tests.support.service import until

HOSTILE = "<img src=x onerror=alert(1)>\"'&"


def cells(page, heading):
    return [text.strip() for text in page.locator(f'td[data-heading="{heading}"]').all_inner_texts()]


def fits_the_phone(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_an_operator_finds_a_job_and_replays_its_webhook(live, page):
    key, _ = live.new_key("console-backend")
    reference, statuses = HOSTILE + "x" * 150, [500]
    with Receiver(lambda _: statuses[0]) as receiver:
        url = f"{receiver.url}/hook?token=SeCrEt"
        job = live.submit(live.version, rows(30), key=key, wait=25, reference=reference, webhook_url=url).json()
        until(lambda: live.call("GET", "/v1/deliveries?status=failed", key).json()["deliveries"])
        sign_in(page, live)
        assert fits_the_phone(page)

        page.goto(f"{live.url}/console/jobs")
        page.fill("[name=q]", reference)
        page.click("text=Find")
        page.wait_for_url("**/jobs?q=*")
        assert (cells(page, "Reference"), cells(page, "Key")) == ([reference], ["console-backend"])
        assert page.input_value("[name=q]") == reference and fits_the_phone(page)
        page.fill("[name=q]", job["id"])
        page.click("text=Find")
        page.wait_for_url(f"**/jobs/{job['id']}")
        shown = [f"{result['label']} ({result['score']:.2f})".split() for result in job["results"][:20]]
        assert [text.split() for text in cells(page, "Result")] == shown
        assert page.locator("main img").count() == 0 and fits_the_phone(page)

        page.goto(f"{live.url}/console/webhooks")
        page.click("text=console-backend")
        page.wait_for_url("**key=*")
        assert (cells(page, "Receiver"), cells(page, "Attempts")) == ([f"{receiver.url}/hook?…"], ["3"])
        assert fits_the_phone(page)
        statuses[0] = 204
        page.click("text=Replay all 1")
        page.wait_for_selector("text=1 delivery is due again")
        until(lambda: live.call("GET", f"/v1/jobs/{job['id']}/delivery", key).json()["status"] == "delivered")

    def usage():
        page.goto(f"{live.url}/console/usage")
        return dict(zip(cells(page, "Key"), cells(page, "Rows"), strict=True)).get("console-backend")

    assert until(usage) == "30"
    page.click("text=console-backend")
    page.wait_for_url("**key=*")
    assert (cells(page, "Model"), cells(page, "Jobs"), fits_the_phone(page)) == (["m"], ["1", "1"], True)

    page.goto(f"{live.url}/console/workers")
    assert (cells(page, "Worker"), fits_the_phone(page)) == (sorted(live.workers()), True)


def test_a_models_page_has_its_canary_and_the_accuracy_that_feedback_shows(live, float_release, page, tmp_path):
    version = live.publish(float_release, "watched")
    job = live.submit(version, rows(200), "watched", wait=25).json()
    # The true label is another one for every fourth row.
    labels = [result["label"] for result in job["results"]]
    labels[::4] = ["dog" if label == "cat" else "cat" for label in labels[::4]]
    assert live.call("POST", f"/v1/jobs/{job['id']}/feedback", json={"labels": labels}).status < 300
    newer = releases.with_heads(float_release, tmp_path, seed=3, names=tuple(version.heads))
    live.publish(newer, "watched", canary=5)

    sign_in(page, live)
    page.goto(f"{live.url}/console/models")
    assert "canary 5%" in page.locator("tr", has_text="watched").inner_text()
    page.click("text=watched")
    page.wait_for_url("**/models/watched")
    assert "75.0% right" in cells(page, "Feedback")[0]
    assert "canary 5%" in cells(page, "Version")[1]
    assert "No audit has measured" in page.inner_text("main") and fits_the_phone(page)


def test_the_pages_of_a_list_hold_each_job_once(live):
    ids = {live.submit(live.version, rows(1), reference="paged").json()["id"] for _ in range(30)}
    ada = Operator.of(live)
    first = ada.text("/jobs?q=paged")
    second = ada.text(re.search(r'href="/console([^"]*)">Older', first)[1].replace("&amp;", "&"))
    assert sorted(re.findall(r"/jobs/(\w{32})", first + second)) == sorted(ids)


def test_a_search_never_says_that_a_listed_job_is_gone(live):
    job_id, ada = live.submit(live.version, rows(1)).json()["id"], Operator.of(live)
    assert ada.status(f"/jobs?q={job_id.upper()}") == 303
    found = ada.text(f"/jobs?q={job_id[:12]}")
    assert "all 32 characters" in found and "no such job" not in found


@pytest.mark.parametrize(
    "path",
    [
        "?span=x",
        "/jobs?q=%00&status=x&after=1_9999999999999999999",
        "/webhooks?offset=-99999999999999999999&key=%00&replayed=x",
        "/usage?days=99999999999&key=%00",
    ],
)
def test_an_odd_address_gives_a_page(live, path):
    assert Operator.of(live).status(path) == 200


def test_without_a_ledger_a_job_is_still_found_by_its_id(make_service, tmp_path):
    with OutsideRedis(tmp_path / "redis") as outside:
        service = make_service(outside.url)
        service.start("web")
        ada, job = Operator.of(service), service.submit(service.version, rows(1)).json()
        assert ada.status(f"/jobs?q={job['id']}") == 303
        assert "queued" in ada.text(f"/jobs/{job['id']}")
        assert all("DATABASE_URL" in ada.text(path) for path in ("/jobs?q=x", "/usage", "/models/m", "/workers"))


def test_every_kind_of_result_has_a_line():
    heads = {"t": Result(tags=[Scored("a", 0.9)]), "n": Result(values=[[-1.5] * 7] * 2), "g": Result(None, 0.2, [])}
    assert (
        wording.answer(Result(heads=heads))
        == f"t: a (0.90); n: {', '.join(['-1.5'] * 12)} and 2 more; g: No match (0.20)"
    )


def test_a_message_with_backticks_stays_text():
    assert wording.with_code("<b>`<i>`") == "&lt;b&gt;<code>&lt;i&gt;</code>"
