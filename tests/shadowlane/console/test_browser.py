"""The console in Chromium, against a hub that has a token."""

import csv
import json
import re
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

from diffing.comparing._findings import Finding, FindingTotal
from diffing.gate._verdict import Verdict
from harness.processes import free_port, wait_for
from shadow_core.replay import Handshake
from shadow_core.run import Blocked, Call, Raised, RunError
from shadow_store.stored import StoredComparison
from shadowlane.canary.jobs import step
from shadowlane.console import write_report
from shadowlane.hub.sessions import SESSION_COOKIE
from shadowlane.verdict.reports import Report
from tests.shadowlane.console import features
from tests.shadowlane.console.scene import (
    INGEST_TOKEN,
    MARKUP,
    TOKEN,
    extra_refunds,
    read,
    run,
    write,
)
from tests.shadowlane.console.tabs import act, download, refresh_until, sign_in

pytestmark = pytest.mark.slow

PAGES = "/ /findings /comparisons /effects /cases /canary /pairs /operations".split()  # noqa: SIM905
FORMS = [
    *("/findings/accept", "/findings/undo", "/logout"),
    *("/operations/pause", "/operations/resume", "/operations/reset"),
    *("/canary/pause", "/canary/resume", "/canary/approve", "/canary/rollback"),
]


def record_markup(scene):
    raised = Call(MARKUP, MARKUP, "read", "raised", raised=Raised(MARKUP, MARKUP))
    extra = write(MARKUP, **{MARKUP: MARKUP * 20})
    extra.impact, extra.result = MARKUP, MARKUP * 3
    primary = run(write(source="live", note="plain"), answer="Done.")
    candidate = run(write(note=MARKUP), extra, raised, answer=MARKUP)
    candidate.blocked, candidate.turns[0].text = [Blocked(MARKUP, MARKUP)], MARKUP
    control = run(error=RunError("crash", MARKUP))
    trio = (primary, candidate, control)
    pair, [id] = scene.record([trio], MARKUP, skipped={MARKUP: 1}, message=MARKUP)
    features.everything(scene, MARKUP, pair, id)
    keys = [finding["key"] for finding in scene.get("/v1/findings")["findings"]]
    [key] = [key for key in keys if key.startswith("changed_effect")]
    scene.hub.post("/v1/findings/accept", json={"key": key, "by": MARKUP, "note": MARKUP})
    filtered = f"/effects?tool={quote(MARKUP)}"
    return [*PAGES, filtered, f"/findings?key={quote(key)}", f"/comparisons/{id}"]


def test_the_overview_says_why_the_candidate_fails_and_leads_to_an_example(page, scene):
    scene.record(extra_refunds(60), skipped={"queue_full": 3, "not_sampled": 9})
    page.goto("/")
    expect(page.locator("#verdict")).to_contain_text("extra refund in 50% of conversations")
    assert page.title().startswith("fail")
    assert page.locator("#divergence g.candidate circle").count() >= 2
    expect(page.locator("#requests")).to_contain_text("72 seen")
    expect(page.locator("#requests tr", has_text="queue_full")).to_contain_text("gap")
    expect(page.locator("#requests tr", has_text="not_sampled")).not_to_contain_text("gap")
    expect(page.locator("#spend")).to_contain_text("14,400 of 1,000,000")
    expect(page.locator("#spend tr", has_text="Candidate")).to_contain_text("$0.60")
    page.locator("#findings tbody a").first.click()
    expect(page.locator(".cell.extra.write[data-side=candidate]")).to_contain_text("refund")
    expect(page.locator("#examples tbody tr")).to_have_count(10)


def test_an_interval_is_drawn_on_the_side_of_the_limit_that_its_verdict_says(page, scene):
    scene.record(extra_refunds(60))
    page.goto("/")
    limit = page.locator(".check.fail .limit").first.bounding_box()["x"]
    failed = page.locator(".check.fail .range").first.bounding_box()
    passed = page.locator(".check.pass .range").first.bounding_box()
    waiting = page.locator(".check.wait .range").first.bounding_box()
    assert passed["x"] + passed["width"] < limit < failed["x"]
    assert waiting["x"] < limit < waiting["x"] + waiting["width"]


def test_accepting_a_finding_rescores_the_verdict_and_undo_restores_it(page, scene):
    scene.record(extra_refunds(60))
    page.goto("/findings")
    row = page.locator("tr", has_text="extra refund")
    act(row, "Accept", note="Goodwill refunds are new in v2 ✓", by="on call")
    expect(page.locator("#verdict > strong")).to_have_text("wait")
    expect(row).to_contain_text(re.compile("Accepted by on call.*Goodwill refunds are new in v2 ✓"))
    act(row, "Undo")
    expect(page.locator("#verdict > strong")).to_have_text("fail")
    page.goto("/operations")
    logged = [re.compile(f"{name} extra_effect:refund\\s*on call") for name in ("undo", "accept")]
    expect(page.locator("#actions tbody tr")).to_contain_text(logged)


def test_a_finding_is_accepted_for_the_pair_on_which_it_was_read(page, scene):
    earlier, _ = scene.record(extra_refunds(2))
    page.goto("/findings")
    scene.record(extra_refunds(2), version="v3")
    act(page.locator("tr", has_text="extra refund"), "Accept")
    expect(page.locator("#earlier")).to_contain_text("no longer being shadowed")
    assert scene.verdict()["accepted"] == []
    assert scene.get("/v1/verdict", pair=earlier)["accepted"] == ["extra_effect:refund"]


def test_a_comparison_aligns_the_runs_and_marks_what_changed(page, scene):
    def booking(date, source):
        return write("book", source, flights=[{"number": "A1", "date": date}], cabin="economy")

    primary = run(read(), booking("05-01", "live"), answer="Booked for Monday morning.")
    candidate = run(booking("05-02", "simulated"), answer="Booked for Tuesday morning.")
    control = run(read(), booking("05-01", "tape"), answer="Booked for Monday morning.")
    _, [id] = scene.record([(primary, candidate, control)])
    page.goto(f"/comparisons/{id}")
    lookup, booked = page.locator(".row.step").all()
    expect(lookup.locator(".cell")).to_contain_text(["get_order", "missing", "get_order"])
    assert booked.locator(".cell.write").count() == 3
    assert len({cell.bounding_box()["y"] for cell in booked.locator(".cell").all()}) == 1
    assert booked.locator("mark").all_inner_texts() == ['"05-01"', '"05-02"']
    assert booked.locator(".source").all_inner_texts() == ["live", "simulated", "tape"]
    assert page.locator(".answers mark").all_inner_texts() == ["Monday", "Tuesday"]


def test_a_comparison_and_a_finding_download_as_cases(page, scene):
    _, [id, _] = scene.record(extra_refunds(2, every=1))
    page.goto(f"/comparisons/{id}")
    assert "get_order" in download(page, "Export as a case").read_text()
    page.get_by_role("link", name="extra refund").click()
    assert len(zipfile.ZipFile(download(page, "Export as cases")).namelist()) == 2


def test_the_audit_log_filters_by_tool_and_time_and_exports_what_it_shows(page, scene):
    scene.record([(run(), run(write(amount=1)), run())], at=time.time() - 7200)
    scene.record([(run(), run(write(amount=2), write("email")), run())])
    page.goto("/effects")
    expect(page.locator(".effects tbody tr")).to_have_count(3)
    page.locator("[name=tool]").fill("refund")
    page.locator("[name=since]").fill("1h")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".effects tbody tr")).to_have_count(1)
    [row] = csv.DictReader(download(page, "Export CSV").read_text().splitlines())
    [effect] = json.loads(download(page, "Export JSON").read_text())["effects"]
    assert json.loads(row["arguments"]) == effect["arguments"] == {"amount": 2}


def test_older_comparisons_are_a_page_away(page, scene):
    scene.record(extra_refunds(53))
    page.goto("/comparisons")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_role("link", name="Only those that differ").click()
    expect(page.locator("tbody tr")).to_have_count(27)


def test_an_earlier_pair_stays_viewable(page, scene):
    scene.record(extra_refunds(40, every=1), version="v2")
    scene.record([(run(read()), run(read()), run(read()))], version="v3")
    page.goto("/pairs")
    expect(page.locator("tbody tr")).to_contain_text(["v3 current", "failed extra refund"])
    page.get_by_role("link", name="v2").click()
    page.get_by_role("link", name="Findings", exact=True).click()
    expect(page.locator("#earlier")).to_be_visible()
    expect(page.locator(".findings")).to_contain_text("extra refund")


def test_a_field_that_is_noise_for_the_control_too_gets_a_line_of_config(page, scene):
    reasons = ("it was broken on arrival", "the item came in pieces", "the user did not want it")
    scene.record([[run(write(amount=5, reason=reason)) for reason in reasons] for _ in range(5)])
    page.goto("/findings")
    assert re.search(
        r"tools:\n  refund: .*\[reason\]", page.locator("#suggestions pre").inner_text()
    )


def test_shadowing_is_paused_resumed_and_reset_from_the_console(page, scene):
    scene.record(extra_refunds(2))
    page.goto("/operations")
    act(page, "Pause", note="costs")
    expect(page.locator("#agents header")).to_contain_text("paused")
    assert scene.get("/v1/status")["paused"]
    act(page, "Resume")
    act(page, "Reset evidence")
    expect(page.locator("#actions tbody tr")).to_contain_text(["reset", "resume", "pause"])
    assert (scene.get("/v1/status")["paused"], scene.verdict()["compared"]) == (False, 0)


def test_failed_deliveries_set_aside_entries_scores_and_cases_are_listed(page, scene):
    pair, [id] = scene.record(extra_refunds(1), version="the cause")
    features.everything(scene, "the cause", pair, id)
    page.goto("/")
    expect(page.locator("#judge tbody")).to_contain_text(re.compile("task_completion low.*2.00"))
    page.get_by_role("link", name="1 alert message").click()
    expect(page.locator("#failures")).to_contain_text("answered 500: the cause")
    expect(page.locator("#set-aside")).to_contain_text("unreadable-run")
    page.goto("/cases")
    expect(page.locator("#recorded")).to_contain_text("7 of 10")
    expect(page.locator("#smoke")).to_contain_text("3 failures in a row")
    expect(page.locator("#drills")).to_contain_text("1 of the candidate's")


@pytest.fixture
def live_canary(scene):
    """The canary of `features.rollout_awaiting_approval`, as far as its handshake."""
    body = Handshake("live", "v2", "build").to_json()

    class Shakes(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("x-shadowlane-mode", "live")
            self.end_headers()
            self.wfile.write(body)

    address = ("127.0.0.1", httpx.URL(scene.settings.canary.url).port)
    with ThreadingHTTPServer(address, Shakes) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield
        server.shutdown()


@pytest.mark.usefixtures("live_canary")
def test_the_canary_shows_each_transition_with_its_evidence_and_can_be_steered(page, scene):
    scene.with_store(features.rollout_awaiting_approval)
    page.goto("/canary")
    expect(page.locator("[aria-current=step]")).to_contain_text("5% awaiting approval")
    page.locator(".transition summary").click()
    evidence = page.locator(".transition tr", has_text="suspect")
    expect(evidence).to_be_visible()
    expect(evidence.locator(".num")).to_have_text(["0.37", "0.2", "1.5x", "210 and 2,000"])
    act(page, "Approve")
    expect(page.locator("[aria-current=step]")).to_contain_text("100% running")
    act(page, "Pause")
    act(page, "Resume")
    act(page, "Roll back", note="complaints")
    expect(page.locator("#standing h1")).to_contain_text(re.compile("rolled back.*complaints"))
    assert scene.get("/v1/canary")["share"] == 0


@pytest.mark.usefixtures("live_canary")
def test_a_double_click_on_approve_approves_once_and_ends_on_the_rollout(page, scene):
    scene.with_store(features.rollout_awaiting_approval)
    page.goto("/canary")

    def sent_twice(route):  # a browser shows the answer to the second click only
        assert scene.hub.post("/canary/approve", content=route.request.post_data).is_redirect
        route.continue_()

    page.route("**/canary/approve", sent_twice, times=1)
    page.locator("summary", has_text="Approve…").click()
    page.get_by_role("button", name="Approve", exact=True).dblclick()
    expect(page.locator("#standing h1")).to_have_text("v2 is running at stage 100%")
    assert [each["action"] for each in scene.get("/v1/actions")["actions"]].count(
        "canary_approve"
    ) == 1


@pytest.mark.usefixtures("live_canary")
def test_an_open_form_keeps_its_note_and_freezes_no_share(page, scene):
    scene.with_store(features.rollout_awaiting_approval)
    page.goto("/canary")
    page.locator("summary", has_text="Pause…").click()
    page.locator(".action[open] [name=note]").fill("half a th")
    scene.hub.post("/v1/canary/approve").raise_for_status()
    refresh_until(page, "#standing b:text-is('100%')")
    page.keyboard.type("ought")
    expect(page.locator(".action[open] [name=note]")).to_have_value("half a thought")
    scene.hub.post("/v1/canary/rollback").raise_for_status()
    refresh_until(page, "#standing b:text-is('0%')")
    expect(page.locator("#closed")).to_contain_text("closed unsent. Your note was: half a thought")


def test_a_dead_canary_is_not_approved(page, scene):
    scene.with_store(features.rollout_awaiting_approval)
    page.goto("/canary")
    act(page, "Approve")
    expect(page.locator("#problem")).to_contain_text("the canary is down")
    scene.with_store(lambda store: step(store, store.config.canary))
    page.goto("/canary")
    expect(page.locator("#canary-problem")).to_contain_text("the primary serves everyone")
    expect(page.locator("#standing")).not_to_contain_text("Approve")


def test_an_approval_of_another_stage_is_refused(scene):
    scene.with_store(features.rollout_awaiting_approval)
    assert scene.hub.post("/canary/approve", data={"stage": "0123abcd:1"}).status_code == 409
    assert scene.get("/v1/canary")["rollout"]["status"] == "awaiting_approval"


def test_markup_stays_text_and_fits_a_phone_on_every_page(page, scene):
    paths = record_markup(scene)
    page.set_viewport_size({"width": 360, "height": 700})
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    for path in paths:
        assert page.goto(path).status == 200
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert "<img id=hit src=x" in page.locator("main").inner_text(), path
        assert not page.locator("#hit, [href^=javascript]").count(), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert len(requested) == len(paths)


def test_the_policy_stops_a_script_that_did_get_into_a_page(page):
    page.goto("/")
    page.evaluate("document.body.insertAdjacentHTML('beforeend', '<p id=x onclick=hit=1>x</p>')")
    page.locator("#x").click()
    assert page.evaluate("window.hit") is None
    assert "script-src" in page.troubles.pop()


def test_every_page_says_something_before_any_traffic_in_light_and_dark(page):
    for path in PAGES:
        assert page.goto(path).status == 200
        expect(page.locator(".empty, .verdict.idle").first).to_be_visible()
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light
    page.emulate_media(color_scheme="light")


def test_the_overview_refreshes_and_keeps_the_readers_place(page, scene):
    scene.record(extra_refunds(2))
    page.set_viewport_size({"width": 1200, "height": 400})
    page.goto("/")
    page.locator("#waiting-for summary").click()
    page.evaluate("scrollTo(0, 250)")
    top = page.locator("#checks").bounding_box()["y"]
    scene.record(extra_refunds(1))
    refresh_until(page, "#verdict :text('3 compared')")
    assert page.locator("#checks").bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(page.locator("#waiting-for[open] summary")).to_be_focused()
    page.locator("#verdict h1").select_text()
    scene.record(extra_refunds(40, every=1))
    refresh_until(page, "#verdict.fail")


def test_a_refresh_leaves_a_half_written_note_alone(page, scene):
    page.goto("/operations")
    page.locator("summary", has_text="Pause…").click()
    page.locator(".action[open] [name=note]").fill("half a th")
    scene.hub.post("/v1/resume", json={"by": "a colleague"})
    refresh_until(page, "#actions :text('a colleague')")
    expect(page.locator(".action[open] [name=note]")).to_have_value("half a th")


def test_without_redis_an_old_verdict_is_marked_stale_and_pages_come_back(page, scene):
    scene.record(extra_refunds(2))
    page.goto("/")
    scene.valkey.kill()
    try:
        refresh_until(page, "#stale:has-text('Redis at')")
        expect(page.locator("#verdict")).to_contain_text("2 compared")
        for path in (*PAGES, "/v1/effects"):
            assert scene.hub.get(path).status_code == 503
        page.reload()
        expect(page.locator("#problem")).to_contain_text("the verdict is wait")
    finally:
        scene.valkey = scene.processes.valkey(scene.ports["redis"])
    refresh_until(page, "#verdict")


def test_a_link_leads_through_the_sign_in_and_signing_out_closes_the_console(stranger, scene):
    pair, _ = scene.record(extra_refunds(2))
    path = f"/findings?pair={pair}&key=extra_effect%3Arefund"
    stranger.goto(path)
    sign_in(stranger, INGEST_TOKEN)
    expect(stranger.get_by_role("alert")).to_contain_text("not this hub's token")
    sign_in(stranger)
    expect(stranger).to_have_url(path)
    [cookie] = stranger.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], TOKEN in cookie["value"]) == (
        True,
        "Lax",
        False,
    )
    stranger.get_by_role("button", name="Sign out").click()
    expect(stranger).to_have_url("/login")
    stranger.goto("/")
    expect(stranger.locator("[name=token]")).to_be_visible()


def test_an_open_overview_says_when_its_session_has_ended(page):
    page.goto("/")
    page.context.clear_cookies()
    refresh_until(page, "#stale:has-text('session has ended')")


def test_signing_in_never_leads_to_another_site(stranger, scene):
    other = f"127.0.0.1:{free_port()}"
    for target in (f"//{other}", f"/\\{other}", f"/\t/{other}", f"http://{other}", "/\r\nx: y", ""):
        answer = scene.hub.post("/login", data={"token": TOKEN, "next": target})
        assert (answer.status_code, answer.headers["location"]) == (303, "/")
    scene.hub.cookies.clear()
    stranger.goto(f"/login?next={quote('//' + other + MARKUP)}")
    assert not stranger.locator("#hit").count()
    sign_in(stranger)
    expect(stranger).to_have_url("/")


def test_a_session_is_for_https_only_when_the_browser_came_by_https(scene):
    origin = {"origin": f"https://{scene.listen('hub')}"}
    answer = httpx.post(scene.url("hub") + "/login", data={"token": TOKEN}, headers=origin)
    assert "Secure" in answer.headers["set-cookie"]


def test_a_page_on_another_port_can_change_read_and_frame_nothing(page, scene, processes, tmp_path):
    scene.record(extra_refunds(2))
    hub, port = scene.url("hub"), free_port()
    (tmp_path / "index.html").write_text(
        f"<form method=post><input name=key value=extra_effect:refund></form><iframe src={hub}>"
    )
    processes.python("-m", "http.server", port, "--bind", "127.0.0.1").wait_for_port(port)
    page.goto(f"http://127.0.0.1:{port}/")
    assert not page.frames[1].locator("#verdict").count()
    send = """([url, method, mode]) => fetch(url, {method, mode, credentials: "include"})
        .then(response => response.text(), () => "refused")"""
    assert page.evaluate(send, [f"{hub}/v1/verdict", "GET", "cors"]) == "refused"
    for path in (*FORMS, "/v1/pause", "/v1/reset"):
        page.evaluate(send, [hub + path, "POST", "no-cors"])
    # Another port is the same site, so the browser does send the cookie along.
    with page.expect_response(f"{hub}/findings/accept") as sent:
        page.evaluate(
            f"document.forms[0].action='{hub}/findings/accept'; document.forms[0].submit()"
        )
    assert SESSION_COOKIE in sent.value.request.all_headers()["cookie"]
    assert sent.value.status == 403
    expect(page.locator("body")).to_contain_text("another site")
    assert scene.get("/v1/actions")["actions"] == []
    assert all("frame-ancestors" in trouble for trouble in page.troubles)
    page.troubles.clear()


@pytest.mark.parametrize("headers", [{}, {"authorization": f"Bearer {INGEST_TOKEN}"}])
def test_nothing_opens_without_the_token(scene, headers):
    _, [id] = scene.record(extra_refunds(1))
    with httpx.Client(base_url=scene.url("hub"), headers=headers) as client:
        statuses = {
            client.get(p).status_code for p in (*PAGES, f"/comparisons/{id}", "/v1/effects")
        }
        assert statuses | {client.post(path).status_code for path in FORMS} == {401}


@pytest.mark.parametrize(
    ("path", "form", "status", "cause"),
    [
        ("/comparisons/gone", None, 404, "past retention"),
        ("/?pair=0123456789abcdef", None, 404, "no pair"),
        ("/?pair=%3Cb%3E", None, 400, "<code>pair</code>"),
        ("/findings?key=%3Cb%3E", None, 404, "no finding <code>&lt;b&gt;"),
        ("/effects?since=soon", None, 400, "is not a time"),
        ("/comparisons?offset=-1", None, 400, "<code>offset</code>"),
        ("/findings/accept", {"key": "nothing"}, 404, "no finding"),
        ("/operations/pause", {"note": "x" * 2001}, 400, "2000 characters"),
        ("/canary/rollback", {"by": "me", "seen": "0123abcd"}, 400, "no rollout"),
        ("/login", {"token": "x" * 70_000}, 413, "form is over"),
    ],
)
def test_a_bad_request_gets_a_page_that_names_the_cause(scene, path, form, status, cause):
    answer = scene.hub.post(path, data=form) if form else scene.hub.get(path)
    assert (answer.status_code, answer.headers["content-type"][:9]) == (status, "text/html")
    assert cause in answer.text


def test_the_api_schema_has_the_audit_log_and_no_page(scene):
    paths = scene.get("/openapi.json")["paths"].keys()
    assert "/v1/effects" in paths
    assert not paths & {*PAGES, "/login", "/logout"}


def test_the_effects_api_filters_and_pages_a_log_longer_than_one_read(scene):
    many = run(*(write(number=number) for number in range(600)))
    earlier, _ = scene.record([(run(), many, run(write()))], at=1_000_000)
    scene.record(extra_refunds(1), version="v3")

    def count(**query):
        return len(scene.get("/v1/effects", **query)["effects"])

    assert (count(), count(pair=earlier), count(side="control"), count(tool="x")) == (
        602,
        601,
        1,
        0,
    )
    assert (count(until="1970-01-13"), count(since="1970-01-13"), count(until=1e6)) == (601, 1, 0)
    window = scene.get("/v1/effects", side="candidate", offset=2, limit=2)["effects"]
    assert [effect["order"] for effect in window] == [599, 598]
    for unusable in ("until=nan", "since=-1e308"):
        assert scene.hub.get(f"/v1/effects?{unusable}").status_code == 400


def test_a_report_file_shows_the_same_views_with_no_server_or_script(stranger, scene, tmp_path):
    path = record_markup(scene)[-1]
    stored = StoredComparison.from_dict(scene.get(f"/v1{path}"))
    totals = [
        FindingTotal(Finding.from_dict(each), 1, 0, each["examples"])
        for each in scene.get("/v1/findings")["findings"]
    ]
    report = Report(Verdict.from_dict(scene.verdict()), totals, notes=[MARKUP])
    write_report(tmp_path / "report.html", report, [stored])
    requested = []
    stranger.on("request", lambda request: requested.append(request.url))
    stranger.goto((tmp_path / "report.html").as_uri())
    expect(stranger.locator("#verdict")).to_contain_text(MARKUP)
    expect(stranger.locator(".runs")).to_be_hidden()
    stranger.locator("#findings a.example").first.click()
    expect(stranger.locator(".answers")).to_contain_text(MARKUP.replace("`", ""))
    expect(stranger.locator("#verdict")).to_be_hidden()
    stranger.locator(".found a").first.click()
    expect(stranger.locator("#findings tr:target")).to_be_visible()
    assert (stranger.locator("#hit, script").count(), len(requested)) == (0, 1)


@pytest.mark.timeout(450)
def test_the_demos_console_opens_without_a_token_and_shows_the_extra_refund(browser, processes):
    demo = processes.shadowlane("demo", "--port", "7180", env={"PYTHONUNBUFFERED": "1"})
    address = wait_for(lambda: re.search(r"stays up at (\S+)", demo.output), 360)[1]
    page = browser.new_page()
    page.goto(f"{address}/login")
    expect(page.locator("#verdict.fail")).to_contain_text("extra refund")
    page.get_by_role("link", name="extra refund").click()
    expect(page.locator(".cell.extra.write[data-side=candidate]").first).to_contain_text(
        "simulated"
    )
    act(page, "Accept", note="seen")
    expect(page.locator(".notice.pass")).to_contain_text("seen")
    demo.stop()
