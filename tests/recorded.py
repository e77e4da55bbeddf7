"""Made-up calls, written to a store as the daemon would, and a wait for the daemon's writes."""

from dataclasses import replace

from streamd.calls.call_history import CallHistory
from streamd.store import call_records
from streamd.wire.reporter import Reporter
from streamd_pipeline.decision.state import Alarms, Decision, Reason, State
from support import refused

_REASONS = {"accept": "match", "reject": "mismatch", "undecided": "inconclusive"}


def wait_until_remembered(client):
    """Before it looks for its call, a confirmation writes all that ended calls have left."""
    with refused("unknown_call"):
        client.confirm("no such call")


class MadeUpCall:
    def __init__(self, call_id, speaker_id=None):
        self.reporter, self.state = Reporter(call_id, speaker_id, "p", 3), State(0.01, Alarms())
        first = self.reporter.event(self.state)
        self.history = CallHistory(first, "model-1", "test")
        self.history.note(first, Alarms())

    def hear(self, decision, seconds=1, ended_by=None, holder=None, **alarms):
        """An event for each second."""
        was = self.state
        alarms["ever_rejected"] = was.alarms.ever_rejected or decision == "reject"
        for second in range(1, seconds + 1):
            self.state = replace(
                was,
                audio_s=was.audio_s + second,
                decision=Decision(decision),
                reason=Reason(_REASONS[decision]),
                holder=holder,
                alarms=replace(was.alarms, looks=was.audio_s + second, **alarms),
                speaker_changed_s=was.audio_s if "speaker_changes" in alarms else None,
            )
            event = self.reporter.event(self.state, ended_by if second == seconds else None)
            self.history.note(event, self.state.alarms)
        return self

    def claim(self, speaker_id):
        self.reporter.speaker_id = speaker_id
        return self.hear("undecided")

    def save(self, local, node=""):
        with local.records.vault.write() as t:
            call_records.save(t, [self.history.take_whole(node)])
        return self

    def journal(self, local, node=""):
        with local.records.vault.write() as t:
            call_records.write_journal(t, node, {self.history.id: self.history.take_progress()})
        return self
