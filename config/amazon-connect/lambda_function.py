"""The Lambda function that a contact flow invokes. docs/amazon-connect.md has the flow's steps.

Its environment gives STREAMD_URL, such as https://streamd.example.com:8080, and STREAMD_TOKEN.
Its input parameters are `action` (start, claim, verdict or end), `speaker_id` and `false_accept`.
A failure raises, which takes the flow down the block's Error branch.
"""

import json
import os
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

TIMEOUT_S = 6  # a flow waits 8 s at the most
UNDECIDED = {
    "not_enrolled": "NotEnrolled",
    "expired": "NotEnrolled",
    "needs_enrolment": "NotEnrolled",
    "opted_out": "OptedOut",
}


def lambda_handler(event, _context):
    contact, given = event["Details"]["ContactData"], event["Details"].get("Parameters") or {}
    # A transfer has a new ContactId. The first one names the call throughout.
    path = "/v1/calls/" + quote(contact.get("InitialContactId") or contact["ContactId"], safe="")
    claim = {name: given[name] for name in ("speaker_id", "false_accept") if given.get(name)}
    match given.get("action", "start"):
        case "start":
            audio = contact["MediaStreams"]["Customer"]["Audio"]
            stream = {
                "stream_arn": audio["StreamARN"],
                "start_fragment": audio.get("StartFragmentNumber"),
                "contact_id": contact["ContactId"],
            }
            reply = ask("POST", f"{path}/amazon-connect", stream | claim)
        case "claim":
            reply = ask("POST", f"{path}/claim", claim)
        case "verdict":
            reply = ask("GET", path)
        case "end":
            reply = ask("POST", f"{path}/end", {})
        case other:
            raise ValueError(f"action is {other!r}, but must be start, claim, verdict or end")
    return attributes(reply.get("call") or {}, **claim)


def attributes(call, speaker_id=None, false_accept=1):
    """A flow takes only a flat map of strings. An accept must be of the claim that it names."""
    decision, reason = call.get("decision", "undecided"), call.get("reason", "")
    is_current = not call.get("final") and speaker_id in (None, call.get("speaker_id"))
    if decision == "accept" and is_current and call["false_accept"] <= float(false_accept):
        status = "Authenticated"
    elif decision == "reject":
        status = "NotAuthenticated"
    else:
        status = UNDECIDED.get(reason, "Inconclusive")
    return {
        "status": status,
        "fraud": "HighRisk" if call.get("watchlist_hit") or call.get("risks") else "NoneFound",
        "reason": reason,
        "speaker_id": call.get("speaker_id") or "",
        "risks": ",".join(call.get("risks") or ()),
        "ever_rejected": "true" if call.get("ever_rejected") else "false",
    }


def ask(method, path, fields=None):
    body = None if fields is None else json.dumps(fields).encode()
    request = Request(os.environ["STREAMD_URL"].rstrip("/") + path, body, method=method)
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['STREAMD_TOKEN']}")
    try:
        with urlopen(request, timeout=TIMEOUT_S) as response:
            return json.load(response)
    except HTTPError as error:
        raise RuntimeError(f"streamd answered {error.code}: {error.read(500)!r}") from None
