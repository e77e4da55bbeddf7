"""How long a search takes among a million recorded calls, and what recording a call costs.

    python benchmarks/records.py [--calls 1000000] [--database URL]

The calls are spread over 80 days and 100,000 speakers. One test account has a tenth of them.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace

import msgspec
from sqlalchemy import text

from streamd.base.settings import Settings
from streamd.calls.call_history import CallHistory
from streamd.speakers.local import Local
from streamd.store import call_records
from streamd.store.rights import key_at
from streamd.wire import requests
from streamd.wire.events import timestamp
from streamd.wire.reporter import Reporter
from streamd_pipeline.decision.state import Alarms, Decision, Reason, State

DAY_S, BATCH, LIVE = 86400, 20_000, 500
ACCEPTED = State(0.01, Alarms(), decision=Decision.ACCEPT, reason=Reason.MATCH)


def fill(local, count, start):
    """Every row has the same details, which a search only reads back."""
    event = Reporter("c", None, "embedded", 3).event(ACCEPTED, "end")
    whole = CallHistory(event, "model", "").whole()
    detail, step_us = msgspec.json.encode((whole.record, whole.alarms)), 80 * DAY_S * 10**6 // count
    micros = f"({int(start * 1e6)} + CAST(n AS BIGINT) * {step_us})"
    is_postgres = local.records.settings.database
    key = f"lpad(to_hex({micros}), 14, '0')" if is_postgres else f"printf('%014x', {micros})"
    outcome = """CASE WHEN n % 9973 = 1 THEN 'cut_off' WHEN n % 23 < 2 THEN 'reject'
        WHEN n % 23 < 5 THEN 'undecided' ELSE 'accept' END"""
    speaker = "CASE WHEN n % 10 = 0 THEN 'test' ELSE 'customer-' || (n * 31 % 100003) END"
    inserts = [
        f"""INSERT INTO calls SELECT {key}, 'call-' || n, '', {micros} / 1000000, {micros} / 1e6,
            {outcome}, true, CASE WHEN n % 23 > 4 THEN 3 + n % 7 END, :detail FROM numbers""",
        f"""INSERT INTO call_claims SELECT {key}, 0, {speaker}, NULL, 0, 0, 'key crm', true,
            {outcome} FROM numbers""",
        f"INSERT INTO call_risks SELECT {key}, 'replay', {outcome} FROM numbers WHERE n % 92 = 0",
        f"""INSERT INTO call_risks SELECT {key}, 'repeated_attempts', {outcome} FROM numbers
            WHERE n % 20 = 3""",
    ]
    numbers = """WITH RECURSIVE numbers(n) AS (
        SELECT CAST(:first AS INTEGER) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last) """
    for first in range(0, count, BATCH):
        values = {"first": first, "last": min(count, first + BATCH) - 1, "detail": detail}
        with local.records.vault.write() as t:
            for insert in inserts:
                t.execute(text(numbers + insert), values)
    if is_postgres:  # as its autovacuum would have
        with local.records.vault.write() as t:
            t.execute(text("ANALYZE"))


def searches(count, start):
    day = timestamp(start + 40 * DAY_S)[:10]
    return [
        {},
        {"after": key_at(start + DAY_S)},
        {"call_id": f"call-{count // 2}"},
        {"speaker_id": "customer-31"},
        {"speaker_id": "nobody"},
        {"since": day, "until": day},
        {"outcome": "reject"},
        {"outcome": "cut_off"},
        {"risk": "replay"},
        {"risk": "any"},
        {"risk": "any", "outcome": "cut_off"},
        {"risk": "replay", "outcome": "accept"},
        {"risk": "repeated_attempts", "outcome": "cut_off"},
        {"speaker_id": "test", "outcome": "cut_off"},
        {"speaker_id": "test", "risk": "repeated_attempts"},
        {"speaker_id": "customer-31", "risk": "any", "outcome": "accept", "since": day},
    ]


def timed(local, request):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        reply = local.ask(request)
        times.append(time.perf_counter() - began)
    return reply, f"{1000 * statistics.median(times):.1f}"


def recording_cost(local):
    """CPU time in this process, for three minutes of calls that change their decision 5 times."""
    reporters = [Reporter(f"live-{n}", f"customer-{n}", "embedded", 3) for n in range(LIVE)]
    calls = [CallHistory(each.event(ACCEPTED), "model", "") for each in reporters]
    spent_s, seconds = 0, 180
    for second in range(seconds):
        states = [replace(ACCEPTED, audio_s=second, reason=reason) for reason in Reason][:2]
        events = [each.event(states[(second + n) // 36 % 2]) for n, each in enumerate(reporters)]
        began = time.process_time()
        for call, event in zip(calls, events, strict=True):
            call.note(event, ACCEPTED.alarms)
        due = [c for n, c in enumerate(calls) if c.is_changed or (second + n) % 30 == 0]
        for quarter in range(4):
            with local.records.vault.write() as t:
                call_records.save(t, [call.take_whole("") for call in due[quarter::4]])
                if quarter == 3:
                    progress = {call.id: call.take_progress() for call in calls}
                    call_records.write_journal(t, "", progress)
        spent_s += time.process_time() - began
    print(f"Recording {LIVE} live calls takes {spent_s / seconds:.1%} of a core.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--database", default="", help="An empty PostgreSQL database.")
    options, start = parser.parse_args(), time.time() - 80 * DAY_S
    with (
        tempfile.TemporaryDirectory() as home,
        Local(Settings(home=home, database=options.database)) as local,
    ):
        fill(local, options.calls, start)
        print("| Search | Found, of a page of 100 | ms |")
        for filters in searches(options.calls, start):
            reply, ms = timed(local, requests.History(**filters))
            print(f"| {filters} | {len(reply.call_records)} | {ms} |", flush=True)
        reply, ms = timed(local, requests.Overview(timestamp(start + 40 * DAY_S)))
        print(f"| A day's overview | {reply.overview.calls} | {ms} |")
        recording_cost(local)


if __name__ == "__main__":
    main()
