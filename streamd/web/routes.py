"""Each route of the API is a control request. The OpenAPI description is made from this table."""

import re
from importlib.metadata import version
from typing import Any

import msgspec

from streamd.host.access import role_for
from streamd.web.downloads import FORMATS
from streamd.wire import requests

ROUTES: list[tuple[str, str, type[requests.Request]]] = [
    ("GET", "/v1/status", requests.Status),
    ("GET", "/v1/whoami", requests.Whoami),
    ("GET", "/v1/history", requests.History),
    ("GET", "/v1/overview", requests.Overview),
    ("GET", "/v1/calls", requests.State),
    ("GET", "/v1/calls/{call_id}", requests.ShowCall),
    ("GET", "/v1/calls/{call_id}/timeline", requests.Timeline),
    ("POST", "/v1/calls/{call_id}/claim", requests.Claim),
    ("POST", "/v1/calls/{call_id}/amazon-connect", requests.AmazonConnect),
    ("POST", "/v1/calls/{call_id}/hold", requests.Hold),
    ("POST", "/v1/calls/{call_id}/risk", requests.AddRisk),
    ("POST", "/v1/calls/{call_id}/confirm", requests.Confirm),
    ("POST", "/v1/calls/{call_id}/end", requests.End),
    ("DELETE", "/v1/calls/{call_id}/enrolment", requests.CancelEnrolment),
    ("GET", "/v1/speakers", requests.Speakers),
    ("GET", "/v1/speakers/{speaker_id}", requests.Show),
    ("DELETE", "/v1/speakers/{speaker_id}", requests.Delete),
    ("POST", "/v1/speakers/{speaker_id}/enroll", requests.Enroll),
    ("POST", "/v1/speakers/{speaker_id}/opt-out", requests.OptOut),
    ("POST", "/v1/speakers/{speaker_id}/opt-in", requests.OptIn),
    ("POST", "/v1/speakers/{speaker_id}/unlearn", requests.Unlearn),
    ("GET", "/v1/speakers/{speaker_id}/export", requests.Export),
    ("GET", "/v1/watchlist", requests.Watchlist),
    ("POST", "/v1/watchlist/{entry_id}", requests.Watch),
    ("DELETE", "/v1/watchlist/{entry_id}", requests.Unwatch),
    ("GET", "/v1/fraud-groups", requests.FraudGroups),
    ("DELETE", "/v1/fraud-groups/{group}", requests.ForgetGroup),
    ("GET", "/v1/agents", requests.Agents),
    ("POST", "/v1/agents/{name}", requests.AddAgent),
    ("DELETE", "/v1/agents/{name}", requests.RemoveAgent),
    ("GET", "/v1/agents/{name}/export", requests.ExportAgent),
    ("POST", "/v1/identify", requests.Identify),
    ("GET", "/v1/audit", requests.Audit),
]

_TEXT = {"type": "string"}
_OF_A_FILE = {"channel": {"type": "integer", "minimum": 1}, "filename": _TEXT}


def openapi() -> dict[str, Any]:
    kinds = [requests.Reply, *(kind for _, _, kind in ROUTES)]
    (reply, *_), schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    content = {"application/json": {"schema": reply}}
    responses = {
        "200": {"description": "Done.", "content": content},
        "default": {"description": "Refused; `error` and `message` say why.", "content": content},
    }
    paths: dict[str, dict[str, Any]] = {}
    for method, path, kind in ROUTES:
        schema = next(s for s in schemas.values() if _op_of(s) == kind.__struct_config__.tag)
        paths.setdefault(path, {})[method.lower()] = _operation(path, kind, schema) | {
            "responses": responses
        }
    stream = {
        "description": "Server-sent events, each the feed's JSON.",
        "content": {"text/event-stream": {}},
    }
    paths["/v1/events"] = {
        "get": {
            "summary": "The feed, starting with the calls in progress.",
            "parameters": [{"name": "call_id", "in": "query", "schema": _TEXT}],
            "responses": responses | {"200": stream},
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamd", "version": version("streamd")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": {name: schema for name, schema in schemas.items() if not _op_of(schema)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(path: str, kind: type, schema: dict[str, Any]) -> dict[str, Any]:
    in_path, takes_audio = re.findall(r"{(\w+)}", path), issubclass(kind, requests.VoiceRequest)
    fields = schema["properties"] | (_OF_A_FILE if takes_audio else {})
    if issubclass(kind, requests.Search):
        fields["format"] = {"enum": list(FORMATS), "description": "Download all that is found."}
    operation = {
        "summary": schema["description"],
        "description": f"Needs the role {role_for(kind).name}.",
        "parameters": [
            {
                "name": name,
                "in": "path" if name in in_path else "query",
                "required": name in in_path or name in schema["required"],
                "schema": _TEXT if name in in_path else field,
            }
            for name, field in fields.items()
            if name != "op"
        ],
    }
    if takes_audio:
        described = "An audio file, unless call_id is given."
        operation["requestBody"] = {
            "description": described,
            "content": {"application/octet-stream": {}},
        }
    return operation


def _op_of(schema: dict[str, Any]) -> str | None:
    op: str | None = schema["properties"].get("op", {}).get("enum", [None])[0]
    return op
