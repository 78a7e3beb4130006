"""Following a customer through the console, the API and a report."""

import csv
import html
import json
import re
import time

import httpx
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from shadow_core.cases.files import load_cases
from shadow_core.run import Call, Raised
from shadow_store.stored import StoredRequest
from shadowlane.cli import build_app
from shadowlane.console._chat import user_message
from shadowlane.hub.times import parse_time
from tests.shadowlane.console import features
from tests.shadowlane.console.scene import MARKUP, TOKEN, Scene, extra_refunds, read, run, write
from tests.shadowlane.console.tabs import act, download, open_link, sign_in

pytestmark = pytest.mark.slow

KEY = "thread/7 ä"


def customer(scene, key=KEY):
    """Three requests. The candidate refunds in the second."""
    steps = [
        ("Die Größe passt nicht", run(read(), answer="Welche Bestellung?"), None),
        ("A-1, bitte", run(read(), answer="Zu spät."), run(write(), answer="Erstattet.")),
        (MARKUP, run(answer="Tschüss"), None),
    ]
    ids = []
    for number, (message, ours, theirs) in enumerate(steps):
        copies = [run(*ours.calls, answer=ours.answer) for _ in range(2)]
        trio = ours, theirs or copies[0], copies[1]
        at = time.time() - 300 + number
        ids += scene.record([trio], at=at, message=message, conversation=key)[1]
    return ids


def found(scene, **query):
    return [
        each["id"] for each in scene.hub.get("/v1/comparisons", params=query).json()["comparisons"]
    ]


def test_a_conversation_reads_from_start_to_end_and_links_its_requests(page, scene):
    ids = customer(scene)
    scene.record(extra_refunds(3))
    page.goto("/comparisons")
    page.locator("[name=q]").fill(" GRÖSSE ")
    page.get_by_role("button", name="Search").click()
    page.get_by_role("link", name="conversation").click()
    expect(page.locator(".said")).to_have_text(["Die Größe passt nicht", "A-1, bitte", MARKUP])
    expect(page.locator(".parted.weighty")).to_have_count(1)
    expect(page.locator(".parted [data-side=candidate]")).to_contain_text("Erstattet.")
    page.get_by_role("link", name="Details").nth(1).click()
    page.get_by_role("link", name="Request before").click()
    expect(page).to_have_url(f"/comparisons/{ids[0]}")
    expect(page.locator(".request")).to_contain_text('{"message": "Die Größe passt nicht"}')
    expect(page.get_by_role("link", name="Request before")).to_have_count(0)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/conversations/thread/7 ä")
    expect(page.locator(".exchange")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_api_searches_by_key_text_tool_finding_and_time(scene):
    first, second, third = customer(scene)
    _, [other] = scene.record([(run(), run(read("lookup", city="Köln")), run())])
    assert found(scene, conversation=KEY) == found(scene, q=KEY) == [third, second, first]
    assert found(scene, conversation="thread") == found(scene, q="%") == []
    assert found(scene, q="erstattet") == found(scene, q="52") == [second]
    assert found(scene, tool="refund ") == found(scene, finding="extra_effect:refund") == [second]
    assert found(scene, q="KO\u0308LN") == found(scene, since="1 minute") == [other]
    assert found(scene, until="2m", tool="get_order") == [second, first]
    _, curly = scene.record([[run(answer="I can\u2019t e\u2011mail it") for _ in range(3)]])
    assert found(scene, q="can't e-mail") == curly
    scene.clear()
    scene.record(extra_refunds(1))
    assert found(scene, conversation=KEY) == []


@pytest.mark.parametrize("path", ["/comparisons", "/effects"])
def test_paging_under_traffic_repeats_no_row(page, scene, path):
    _, ids = scene.record(extra_refunds(53, every=1), at=time.time() - 60)
    page.goto(path)
    shown = page.locator("tbody a code[title]").all_inner_texts()
    scene.record(extra_refunds(20, every=1))
    open_link(page, "Older")
    expect(page.get_by_role("link", name="Latest")).to_be_visible()
    assert sorted(shown + page.locator("tbody a code[title]").all_inner_texts()) == sorted(ids)


def test_the_export_takes_the_filters_as_typed_and_holds_failed_writes(page, scene):
    failed = Call("refund", {"amount": 1}, "write", "raised", raised=Raised("m:Declined", "no"))
    scene.record([(run(), run(failed, write("email")), run())])
    page.goto("/effects")
    page.locator("[name=tool]").fill("refund ")
    page.locator("[name=since]").fill("1 hour")
    [row] = csv.DictReader(download(page, "Export CSV").read_text().splitlines())
    assert (row["outcome"], row["result"]) == ("raised", '"m:Declined: no"')


def test_a_time_is_read_as_people_type_it():
    assert parse_time("since", "20261225") == parse_time("since", "2026-12-25")
    assert parse_time("since", "1798156800") == 1798156800
    for text, seconds in {"2 Days ago": 172800, "1 week": 604800, "5min": 300, "9ms": 0}.items():
        assert parse_time("since", text) == pytest.approx(time.time() - seconds, abs=60)


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "user", "content": "old"}, {"role": "user", "content": "Hi"}]},
        {"input": {"messages": [{"type": "human", "content": [{"type": "text", "text": "Hi"}]}]}},
        {"session": "s", "newMessage": {"role": "user", "parts": [{"text": "Hi"}]}},
        {"messages": [{"role": "user", "content": "old"}, {"role": "assistant"}], "query": "Hi"},
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "user", "content": [{"id": 1}]}]},
        "id=1&Query=Hi",
    ],
)
def test_the_users_message_is_found_in_the_request(body):
    text = body if isinstance(body, str) else json.dumps(body)
    assert user_message(StoredRequest("POST", "/", body=text)) == "Hi"


def test_a_second_accept_keeps_the_first_persons_name_and_note(page, scene):
    key = "extra_effect:refund"
    scene.record(extra_refunds(2))
    page.goto("/findings", wait_until="load")
    scene.hub.post("/v1/findings/accept", json={"key": key, "by": "first", "note": "meant"})
    act(page.locator("tr", has_text="extra refund"), "Accept", by="second", note="mine")
    expect(page.locator("#problem")).to_contain_text("had already accepted")
    [kept] = [f["accepted"] for f in scene.get("/v1/findings")["findings"] if f["key"] == key]
    assert (kept["by"], kept["note"]) == ("first", "meant")
    assert scene.get("/v1/actions")["actions"][0]["note"] == "mine"


def test_a_form_outlives_its_session_and_an_unknown_path_gets_a_page(page, scene):
    page.goto("/operations")
    page.context.clear_cookies()
    act(page, "Pause", note=MARKUP)
    sign_in(page, "wrong")
    expect(page.locator("main")).to_contain_text(MARKUP)
    sign_in(page)
    expect(page).to_have_url("/operations")
    assert scene.get("/v1/actions")["actions"][0]["note"] == MARKUP
    page.goto("/nowhere")
    expect(page.locator("#problem")).to_contain_text("no such page")


def test_signing_out_ends_the_session_on_every_hub_and_guesses_are_limited(processes):
    scene = Scene(processes, hub={"sign_in_attempts": 2})
    with httpx.Client(base_url=scene.url("hub")) as client:
        cookie = client.post("/login", data={"token": TOKEN}).cookies
        assert httpx.get(f"{scene.url('hub')}/pairs", cookies=cookie).status_code == 200
        client.post("/logout")
        scene.processes.started[-1].stop()
        scene.start("hub")
        assert httpx.get(f"{scene.url('hub')}/pairs", cookies=cookie).status_code == 401
        tries = [client.post("/login", data={"token": each}) for each in ("a", "b", TOKEN)]
    assert [each.status_code for each in tries] == [401, 401, 429]


def test_a_firing_alert_shows_its_cause_and_the_consoles_zip_loads(page, scene, tmp_path):
    pair, [id, _] = scene.record(extra_refunds(2, every=1))
    features.everything(scene, "cause", pair, id)
    [firing, *_] = scene.get("/v1/alerts")["firing"]
    page.goto("/operations")
    expect(page.locator("#alerts p.note").first).to_have_text(firing["detail"])
    exported = scene.hub.get("/v1/cases/download", params={"finding": "extra_effect:refund"})
    (tmp_path / "cases.zip").write_bytes(exported.content)
    assert len(load_cases([tmp_path / "cases.zip"])) == 2


def test_a_report_holds_whole_conversations_and_the_notes(stranger, scene, tmp_path, monkeypatch):
    customer(scene)
    scene.hub.post("/v1/findings/accept", json={"key": "extra_effect:refund", "note": "Policy 9"})
    monkeypatch.setenv("SHADOWLANE_TOKEN", TOKEN)
    path = tmp_path / "report.html"
    CliRunner().invoke(build_app(), ["check", "--hub", scene.url("hub"), "--html", str(path)])
    stranger.goto(path.as_uri())
    expect(stranger.locator("#findings")).to_contain_text("Policy 9")
    stranger.get_by_role("link", name="conversation", exact=True).first.click()
    stranger.get_by_role("link", name="Go to the first").click()
    expect(stranger.locator(".said:visible")).to_have_count(3)


def test_a_report_on_transcripts_holds_every_message_whole(stranger, shared_data, tmp_path):
    files = [shared_data / "runs" / f"gpt-4o.trial{number}.jsonl" for number in (0, 1)]
    path = tmp_path / "report.html"
    CliRunner().invoke(build_app(), ["compare", *map(str, files), "--html", str(path)])
    text = html.unescape(re.sub("<[^>]*>", "", path.read_text()))
    messages = [
        message["content"]
        for file in files
        for line in file.read_text().splitlines()
        for message in json.loads(line)["messages"]
        if message["role"] in ("user", "assistant") and message.get("content")
    ]
    plain = [each for each in messages if not re.search(r"@|\d{9}", each)]  # others are redacted
    assert len(plain) > 1000

    def letters(text):  # Markdown's own signs, a list's numbers among them, are not shown as text
        return "".join(filter(str.isalpha, text))

    shown = letters(text)
    assert [each for each in plain if letters(each) not in shown] == []
    stranger.set_viewport_size({"width": 390, "height": 800})
    stranger.goto(path.as_uri())
    assert stranger.evaluate("document.documentElement.scrollHeight") < 6000
