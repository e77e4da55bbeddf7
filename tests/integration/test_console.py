"""The console, in headless Chromium."""

import re
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from streamd.base.home import Home
from streamd.client import Client
from streamd.demo import VOICES
from streamd.demo.launch import free_port, launched
from streamd.host.access import Keys, Role
from support import HOST, join, needs, voice

MARKUP = "<img src=x onerror=alert(1)>"
CUSTOMER, THIEF = voice("allison-call", 36, 46), voice("carlo", 20, 30)


@pytest.fixture
def page():
    needs("chromium")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: f"//{HOST}:" in sent.url or faults.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert not faults


def submit(page, button, **fields):
    page.get_by_role("button", name=button).click()
    for name, value in fields.items():
        field = page.locator(f"dialog [name={name}]")
        field.set_input_files(value) if name == "file" else field.fill(value)
    page.get_by_role("button", name="OK").click()


def test_a_day_at_the_console(page, home):
    address, token = f"{HOST}:{free_port()}", Keys(Home(home)).add("desk", Role.manage).token
    with launched(home, http=address, enrol_s=12, valid_for_s=2) as daemon, Client() as client:
        page.goto(f"http://{address}/")
        for given in ("wrong", token):
            page.get_by_label("Token").fill(given)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("#notice")).to_contain_text("does not know")

        page.get_by_role("button", name="Speakers").click()
        submit(page, "Enrol from a file", id=MARKUP, file=VOICES / "CREDITS.md")
        expect(page.locator("dialog .error")).to_contain_text("CREDITS.md: not audio")
        page.get_by_role("button", name="Cancel").click()
        submit(
            page, "Enrol from a file", id=MARKUP, file=VOICES / "allison-enrol.ogg", consent=MARKUP
        )
        expect(page.locator("#speakers tbody td").first).to_have_text(MARKUP)

        page.get_by_role("button", name="Calls").click()
        for call_id, pcm in {MARKUP: join(CUSTOMER, THIEF), "good": CUSTOMER}.items():
            client.start(call_id, MARKUP)
            client.send(call_id, pcm.tobytes())
        rows = page.locator("#call-list tbody tr")
        expect(rows.locator(".badge")).to_have_text(["✕ reject", "✓ accept"])
        rows.first.click()
        expect(page.locator("#call h2")).to_have_text(MARKUP)
        expect(page.locator("#timeline")).to_contain_text("new voice")
        assert page.locator("main img").count() == 0
        submit(page, "Enrol from this call", id="..")
        expect(page.locator("#enrolment")).to_contain_text("listening")
        client.send(MARKUP, voice("carlo", 0, 20).tobytes())
        expect(page.locator("#enrolment")).to_contain_text("..: enrolled")
        submit(page, "Add to watchlist", id="thief")
        expect(page.locator("#why")).to_have_text("on the watchlist")

        page.get_by_role("button", name="Speakers").click()
        page.get_by_label("Search speakers").fill("..")
        expect(page.locator("#speakers tbody tr")).to_have_count(1)
        page.get_by_role("button", name="Opt out").click()
        expect(page.locator("#speakers tbody tr")).to_have_count(0)
        assert client.show("..").status == "opted_out"
        page.get_by_role("button", name="Watchlist").click()
        page.get_by_role("button", name="Remove").click()
        expect(page.locator("#watchlist .empty")).to_be_visible()

        page.get_by_role("button", name="Calls").click()
        for number in range(498):
            client.start(f"call-{number}")
        expect(rows).to_have_count(500)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        daemon.send_signal(signal.SIGSTOP)  # the connection stays open, and says nothing
        try:
            expect(page.locator("#lost")).to_be_visible()
            expect(page.locator(".badge.accept")).to_have_count(0)
        finally:
            daemon.send_signal(signal.SIGCONT)
        expect(page.locator("#lost")).to_be_hidden()
        expect(page.locator(".badge.accept")).to_have_count(1)


def test_the_web_demo(page, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    command = [sys.executable, "-m", "streamd", "demo", "--web"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(
                next(found[0] for line in demo.stdout if (found := re.search(r"http\S+", line)))
            )
            expect(page.locator("#call-list .badge.reject")).to_have_count(1)
            assert "token" not in page.url
        finally:
            demo.terminate()
