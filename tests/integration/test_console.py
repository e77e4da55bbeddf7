"""The console, in headless Chromium."""

import csv
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from recorded import MadeUpCall, wait_until_remembered
from streamd.base.home import Home
from streamd.base.settings import Settings
from streamd.client import Client
from streamd.demo import VOICES
from streamd.demo.launch import free_port, launched
from streamd.host.access import Keys, Role
from streamd.speakers.local import Local
from streamd.store import voices
from streamd.store.voices import Kind
from support import HOST, eventually, join, needs, short_folder, voice

MARKUP = "<img src=x onerror=alert(1)>"
CUSTOMER, THIEF = voice("allison-call", 36, 46), voice("carlo", 20, 30)
PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def browser():
    needs("chromium")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: f"//{HOST}:" in sent.url or faults.append(sent.url))
        yield page
        assert not faults


@contextmanager
def running(folder, address=None, **settings):
    address = address or f"{HOST}:{free_port()}"
    with (
        launched(folder, http=address, enrol_s=12, valid_for_s=2, **settings) as daemon,
        Client(folder) as client,
    ):
        yield SimpleNamespace(
            folder=folder, address=address, daemon=daemon, client=client, keys=Keys(Home(folder))
        )


@pytest.fixture(scope="module")
def site():
    """A daemon that knows Allison, under an id that is markup."""
    with short_folder() as folder, running(folder) as site:
        site.client.enroll(MARKUP, voice("allison-enrol").tobytes(), consent=MARKUP)
        yield site


def sign_in(page, site, role=Role.manage):
    name = f"desk-{len(site.keys.senders())}-{role.name}"
    page.goto(f"http://{site.address}/#token={site.keys.add(name, role).token}")
    expect(page.locator("#daemon")).to_contain_text("load")
    return name


def press(root, name):
    root.get_by_role("button", name=re.compile(f"^{name}…?$")).click()


def submit(page, button, **fields):
    press(page, button)
    for name, value in fields.items():
        field = page.locator(f"dialog [name={name}]")
        field.set_input_files(value) if name == "file" else field.fill(value)
    page.locator("dialog").locator(".primary, .danger").click()


def row_of(page, text):
    return page.locator("tbody tr").filter(has=page.get_by_text(text, exact=True))


def put_speakers(settings, *names, **columns):
    with Local(settings) as local, local.records.vault.write() as t:
        for name in names:
            voices.add(t, Kind.SPEAKER, name, {}, None, speech_s=20, **columns)


def test_following_calls_and_acting_on_them(page, site):
    client = site.client
    sign_in(page, site)
    for call_id, pcm in {
        MARKUP: join(CUSTOMER, THIEF),
        "good": voice("allison-call", 0, 12),
    }.items():
        client.start(call_id, MARKUP)
        client.send(call_id, pcm.tobytes())
    rows, panel = page.locator("#call-list tbody tr:visible"), page.locator("#call")
    expect(rows.locator(".badge")).to_have_text(["✕ rejected", "✓ accepted"])
    for text, count in (("rejected", 1), (" good ", 1), ("nothing", 0)):
        page.get_by_label("Filter calls").fill(text)
        expect(rows).to_have_count(count)
    expect(page.locator("#call-list .empty")).to_contain_text("match this filter")
    page.get_by_label("Filter calls").fill("")

    for row in (rows.first, rows.last):
        page.keyboard.press("Tab")
        expect(row).to_be_focused()
    page.keyboard.press("Enter")
    top = rows.first.bounding_box()["y"]
    press(panel, "Identify")
    expect(panel).to_contain_text(re.compile("The voice at .* was .*<img"))
    page.keyboard.press("Escape")
    expect(rows.last).to_be_focused()
    rows.first.click()
    expect(page.locator("#timeline")).to_contain_text("new voice")
    expect(panel).not_to_contain_text("The voice at")
    assert page.locator("main img").count() == 0

    submit(page, "Enrol from this call", id="..")
    expect(page.locator("#enrolment")).to_contain_text("listening")
    page.reload()
    press(panel, "Cancel enrolment")
    expect(page.locator("#notice")).to_contain_text("cancelled")
    assert rows.first.bounding_box()["y"] == top
    submit(page, "Enrol from this call", id="..")
    expect(page.locator("#enrolment")).to_contain_text("listening")
    client.send(MARKUP, voice("carlo", 0, 20).tobytes())
    expect(page.locator("#enrolment")).to_contain_text(": enrolled")

    client.send(MARKUP, voice("allison-call", 48, 60).tobytes())
    expect(rows.first).to_contain_text(re.compile("accepted.*another voice was rejected"))
    submit(page, "Claim", id=MARKUP.upper())
    expect(page.locator("dialog")).to_contain_text("no such id is enrolled")
    press(page.locator("dialog"), "Use .*<img.*")
    expect(page.locator("#timeline .claim")).to_have_count(2)

    press(panel, "Claim")
    client.end(MARKUP)
    page.locator("dialog [name=id]").fill("late")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("This call has ended.")
    press(page, "Cancel")
    expect(panel.get_by_role("button", name="Claim")).to_be_disabled()
    page.reload()
    expect(panel.locator(".state")).to_contain_text(re.compile("ended accepted.*voice matches"))
    expect(page.locator("#timeline")).to_contain_text("new voice")
    expect(panel.locator("time").first).to_contain_text("GMT+9")
    client.start(MARKUP)
    assert client.end(MARKUP).speaker_id is None
    client.delete("..")
    client.end("good")


def test_an_opt_out_is_checked_first_and_can_be_undone(page, site):
    put_speakers(Settings(home=str(site.folder)), "cust-011")
    sign_in(page, site)
    press(page, "Speakers")
    submit(page, "Record an opt-out", id="Cust-011 ")
    expect(page.locator("dialog")).to_contain_text("No such id is enrolled")
    assert site.client.show("cust-011").enrolled
    press(page.locator("dialog"), "Use .*cust-011.*")
    expect(page.locator("#notice")).to_contain_text("their voiceprint was erased")
    expect(page.locator("#speaker .badge")).to_have_text("opted out")
    page.go_back()
    page.get_by_label("Search speakers").fill("cust-011")
    row_of(page, "opted out").get_by_role("link").click()
    expect(page.locator("#speaker tbody").last).to_contain_text("key desk")
    submit(page, "Opt in")
    expect(page.locator("#speaker .badge")).to_have_text("not enrolled")
    site.client.opt_out("cust-011", "Bo")
    page.reload()
    expect(page.locator("#speaker h3").last).to_have_text("Holder Bo opted out")


def test_forms_explain_themselves_and_cannot_be_left_while_they_work(page, site, tmp_path):
    (tmp_path / "empty.wav").touch()
    with (tmp_path / "huge.wav").open("wb") as huge:
        huge.truncate(75 << 20)
    sign_in(page, site)
    press(page, "Speakers")
    refusals = {
        tmp_path / "empty.wav": "is empty. Choose another",
        tmp_path / "huge.wav": "is 75 MB, and the most is 64 MB",
        VOICES / "CREDITS.md": "CREDITS.md: not audio",
        VOICES / "june.ogg": "choose to add or to replace",
    }
    press(page, "Enrol from a file")
    expect(page.locator("dialog [name=channel]")).to_have_value("")
    press(page, "Cancel")
    for file, words in refusals.items():
        submit(page, "Enrol from a file", id=MARKUP, file=file)
        expect(page.locator("dialog .error")).to_contain_text(words)
        press(page, "Cancel")

    press(page, "Agents")
    held = []
    page.route("**/v1/agents/-?*", lambda route: held.append(route), times=1)
    submit(page, "Add an agent", id="june", file=VOICES / "june.ogg")
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_visible()
    eventually(lambda: page.title() and held)[0].continue_()  # a question lets the route run
    submit(page, "Remove")
    expect(page.locator("#agents .empty")).to_have_text("There are no agents yet.")


def test_a_key_sees_nothing_of_the_one_before_and_is_told_what_it_lacks(page, site):
    name = sign_in(page, site)
    press(page, "Speakers")
    expect(page.locator("#speakers")).to_contain_text(MARKUP)
    page.route("**/v1/speakers?*", lambda route: route.abort(), times=1)
    page.get_by_label("Search speakers").fill("img")
    expect(page.locator("#speakers .list")).to_have_text("The daemon does not answer.Try again")
    press(page, "Try again")
    expect(page.locator("#speakers")).to_contain_text(MARKUP)

    site.keys.revoke(name)
    expect(page.locator("#sign-in")).to_contain_text("has been revoked")
    assert "onerror" not in page.content()
    for token in ("wrong", site.keys.add("reader", Role.read).token):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")
        if token == "wrong":
            expect(page.locator("#sign-in")).to_contain_text("does not know")
    press(page, "Watchlist")
    expect(page.locator("#watchlist .list")).to_contain_text("needs the role manage")
    expect(page.get_by_role("button", name="Add from a file")).to_be_disabled()


def search_and_page(page, site, settings):
    long_id, consent = "7f3e" * 60, "form " * 50
    put_speakers(settings, "Иван", "Émile", "twin", "twin ", *(f"page-{n:02}" for n in range(60)))
    put_speakers(settings, long_id, consent=consent)
    with Local(settings) as local:
        for number in range(60):
            decision = "reject" if number % 20 == 0 else "accept"
            MadeUpCall(f"={number}", "Иван").hear(decision, 2, "end").save(local)
    press(page, "Speakers")
    names = page.locator("tbody td:first-child")
    for search, found in {"иван": ["Иван"], "émile": ["Émile"], "TWIN": ["twin", "twin␣"]}.items():
        page.get_by_label("Search speakers").fill(search)
        expect(names).to_have_text(found)
    page.get_by_label("Search speakers").fill("page-")
    expect(names).to_have_count(50)
    press(page, "Next")
    page.reload()
    expect(names).to_have_text([f"page-{number}" for number in range(50, 60)])

    press(page, "History")
    page.get_by_label("Speaker id").fill("иван ")
    page.get_by_role("link", name="Try Иван").click()
    press(page, "Next")
    calls = page.locator("tbody [data-name=Call]")
    expect(calls).to_have_text([f"={number}" for number in range(9, -1, -1)])
    page.get_by_label("Outcome").select_option("reject")
    expect(calls).to_have_text(["=40", "=20", "=0"])
    with page.expect_download() as download:
        press(page, "Export CSV")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["call_id"] for row in rows] == ["'=40", "'=20", "'=0"]
    press(page, "Overview")
    expect(page.locator(".tile", has_text="Verified")).to_contain_text("%")
    page.go_back()
    expect(calls).to_have_count(3)

    page.set_viewport_size(PHONE)
    press(page, "Speakers")
    page.get_by_label("Search speakers").fill("7F3E")
    expect(names).to_have_text([long_id])
    expect(page.get_by_text(consent)).to_be_visible()
    assert not page.evaluate(
        "[...document.querySelectorAll('html, td')].some((e) => e.scrollWidth > e.clientWidth)"
    )


def fight_fraud_and_learn(page, site):
    client = site.client
    for name, recording in {"allison": "allison-enrol", "ivr": "ivrvoice"}.items():
        client.enroll(name, voice(recording).tobytes())
        client.start(f"thief-{name}", name)
        client.send(
            f"thief-{name}", voice("carlo", *((0, 20) if name == "ivr" else (24, 44))).tobytes()
        )
        assert client.end(f"thief-{name}").decision == "reject"
        wait_until_remembered(client)
    press(page, "Fraud groups")
    expect(page.locator("#groups h3")).to_contain_text("One voice on 2 accounts")
    submit(page, "Add to watchlist", id="gang")
    expect(page.locator("#notice")).to_contain_text("is on the watchlist")
    press(page, "Watchlist")
    submit(page, "Remove")
    expect(page.locator("#watchlist .empty")).to_be_visible()

    press(page, "Calls")
    for call_id, start_s in (("doubted", 0), ("proved", 30)):
        client.start(call_id, "allison")
        client.send(call_id, voice("allison-call", start_s, start_s + 16).tobytes())
    row_of(page, "doubted").click()
    submit(page, "Add a risk", risk="sim_swap")
    expect(row_of(page, "doubted")).to_contain_text(re.compile("undecided.*sim_swap"))
    client.end("proved")
    row_of(page, "proved").click()
    submit(page, "Confirm the caller")
    expect(page.locator("#notice")).to_contain_text("is confirmed")
    page.locator("#call").get_by_role("link", name="allison").click()
    expect(page.locator(".person")).to_contain_text(re.compile("speech itself.*proved"))
    submit(page, "Undo learning")
    expect(page.locator(".person")).to_contain_text("nothing yet")


def test_searching_and_paging_on_sqlite(page, site):
    sign_in(page, site)
    search_and_page(page, site, Settings(home=str(site.folder)))


def test_fraud_groups_risks_learning_and_searching_on_postgres(page, home, postgres):
    with running(home, database=postgres) as site:
        sign_in(page, site)
        fight_fraud_and_learn(page, site)
        search_and_page(page, site, Settings(home=str(home), database=postgres))


def test_a_daemon_that_freezes_dies_or_stops_leaves_no_accept(page, home):
    def accepted(site, call_id, pcm):
        site.client.start(call_id, "allison")
        site.client.send(call_id, pcm.tobytes())
        expect(row_of(page, call_id)).to_contain_text("accepted")

    with running(home) as site:
        site.client.enroll("allison", voice("allison-enrol").tobytes())
        sign_in(page, site)
        accepted(site, "killed", CUSTOMER)
        site.daemon.send_signal(signal.SIGSTOP)  # the connection stays open, and says nothing
        try:
            expect(page.locator("#lost")).to_be_visible()
            expect(page.locator(".badge.accept")).to_have_count(0)
        finally:
            site.daemon.send_signal(signal.SIGCONT)
        expect(page.locator("#lost")).to_be_hidden()
        row_of(page, "killed").click()
        submit(page, "Enrol from this call", id="new")
        expect(page.locator("#enrolment")).to_contain_text("listening")
        site.daemon.kill()
        expect(page.locator("#enrolment")).to_contain_text("failed")
    with running(home, site.address) as site:
        expect(page.locator("#call .state")).to_have_text("⚠ cut offthe daemon died")
        accepted(site, "stopped", voice("allison-call", 0, 12))
        site.daemon.terminate()
        expect(row_of(page, "stopped")).to_contain_text("cut off")


def test_five_hundred_calls_may_start_at_once(page, site):
    sign_in(page, site)
    with Client(site.folder) as client:
        for number in range(500):
            client.start(f"call-{number}")
        expect(page.locator("#counts")).to_contain_text("500 undecided")
        page.set_viewport_size(PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        for number in range(500):  # other tests may still come to this daemon
            client.end(f"call-{number}")


def test_the_web_demo(page, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    command = [sys.executable, "-m", "streamd", "demo", "--web"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(
                next(found[0] for line in demo.stdout if (found := re.search(r"http\S+", line)))
            )
            expect(page.locator("#call-list .badge.reject").first).to_be_visible()
            assert "token" not in page.url
        finally:
            demo.terminate()
