"""Fraud groups: the calls in which one voice has claimed several accounts."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.speakers.memory import is_remembered
from streamd.speakers.packing import parts_in
from streamd.store import traces
from streamd.store.traces import COLUMNS, Kind, opened
from streamd.store.vault import Transaction
from streamd.store.voices import Packed
from streamd.wire.events import timestamp
from streamd.wire.records import FraudGroup, GroupCall


def listed(t: Transaction, settings: Settings) -> list[FraudGroup]:
    """The one that called last comes first."""
    calls = defaultdict(list)
    for trace in reversed(traces.listed(t, Kind.STRANGER, is_remembered(settings))):
        calls[trace.mark].append(
            GroupCall(trace.call_id, trace.speaker_id, timestamp(trace.started))
        )
    groups = (
        FraudGroup(name, sorted({call.speaker_id for call in own}), own[::-1])
        for name, own in calls.items()
    )
    return [group for group in groups if len(group.speaker_ids) > 1]


def voices_of(t: Transaction, settings: Settings, group: str) -> Sequence[Packed]:
    found = traces.find(t, [Kind.STRANGER], COLUMNS.mark == group, is_remembered(settings))
    if not (held := [parts_in(data) for trace in found if (data := opened(t, trace))]):
        raise StreamdError(unknown(group), "unknown_speaker")
    return held


def forget(t: Transaction, group: str) -> bool:
    t.has_erased = True
    return bool(traces.remove(t, [Kind.STRANGER], COLUMNS.mark == group))


def unknown(group: str) -> str:
    return f"there is no fraud group {group!r}; its voices may have been forgotten by now"


def strangers(
    t: Transaction, settings: Settings, known: Collection[str] = ()
) -> tuple[Mapping[str, Packed], set[str]]:
    """The remembered voices that are not `known`, and the known ones that have gone.

    Each is named by its own id, a space, and the account that it claimed.
    """
    held = traces.listed(t, Kind.STRANGER, is_remembered(settings), COLUMNS.sealed.is_not(None))
    names = {trace.id: f"{trace.id} {trace.speaker_id}" for trace in held}
    wanted = [key for key, name in names.items() if name not in known]
    found = traces.find(t, [Kind.STRANGER], COLUMNS.id.in_(wanted)) if wanted else []
    new = {names[trace.id]: parts_in(data) for trace in found if (data := opened(t, trace))}
    return new, set(known) - set(names.values())
