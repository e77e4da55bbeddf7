"""How smooth the console is with many live calls, in headless Chromium.

    python benchmarks/console.py [--calls 500] [--seconds 20]

Every call sends audio in real time, so every row changes each second. One in 25 has speech.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from streamd.audio import read_audio
from streamd.base.home import Home
from streamd.client import Client
from streamd.demo import VOICES
from streamd.demo.launch import free_port, launched
from streamd.host.access import Keys, Role
from streamd_pipeline.units import SAMPLE_RATE, to_bytes

SECOND_BYTES = 2 * SAMPLE_RATE
WATCH_FRAMES = """() => {
  window.frames_ms = [];
  const note = (now) => { frames_ms.push(now); requestAnimationFrame(note); };
  requestAnimationFrame(note);
}"""


def play(home, count, stop):
    speech = to_bytes(read_audio(VOICES / "allison-call.ogg"))
    with Client(home) as client:
        for number in range(count):
            client.start(f"call-{number}", "allison")
        began, sent = time.monotonic(), 0
        while not stop.wait(max(0, began + sent / count - time.monotonic())):
            second, number = divmod(sent, count)
            pcm = b"" if number % 25 else speech[second * SECOND_BYTES :][:SECOND_BYTES]
            client.send(f"call-{number}", pcm.ljust(SECOND_BYTES, b"\0"))
            sent += 1


def measure(page, seconds):
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_s():
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    before = busy_s()
    page.wait_for_timeout(1000 * seconds)
    print(f"The page's thread takes {(busy_s() - before) / seconds:.0%} of a core.")
    page.evaluate(WATCH_FRAMES)
    for _ in range(10):
        page.mouse.wheel(0, 600)
        page.wait_for_timeout(100 * seconds / 2)
    times = page.evaluate("frames_ms")
    gaps = statistics.quantiles([b - a for a, b in itertools.pairwise(times)], n=100)
    print(f"Frames while scrolling: median {gaps[49]:.0f} ms, 99th percentile {gaps[98]:.0f} ms.")
    for text in ("call-49", ""):
        before = busy_s()
        page.get_by_label("Filter calls").fill(text)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        print(f"Filtering for {text!r} takes {1000 * (busy_s() - before):.0f} ms of CPU.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--seconds", type=int, default=20)
    options, address, stop = parser.parse_args(), f"127.0.0.1:{free_port()}", threading.Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        launched(home := Path(folder), http=address, profile="embedded", log_level="error"),
        Client(home) as client,
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        client.enroll("allison", to_bytes(read_audio(VOICES / "allison-enrol.ogg")))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"http://{address}/#token={Keys(Home(home)).add('desk', Role.read).token}")
        (player := threading.Thread(target=play, args=[home, options.calls, stop])).start()
        try:
            rows = page.locator("#call-list tbody tr")
            expect(rows).to_have_count(options.calls, timeout=60_000)
            rows.first.click()
            measure(page, options.seconds)
            shortest_s = min(event.audio_s for event in client.calls())
            print(f"Each of {len(client.calls())} calls was given at least {shortest_s:.0f} s.")
        finally:
            stop.set()
            player.join()


if __name__ == "__main__":
    main()
