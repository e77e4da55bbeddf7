"""Sends all that a search finds as one file, a page at a time."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from streamd.base.errors import StreamdError
from streamd.wire import requests
from streamd.wire.history import CallRecord
from streamd.wire.records import AuditEntry
from streamd.wire.requests import Reply
from streamd.wire.tables import csv_header, csv_rows

FORMATS = {"csv": "text/csv", "json": "application/json"}
_PAGE = 200  # calls wait while a page is formatted


async def download(
    http: web.Request,
    request: requests.Search,
    ask: Callable[[requests.Search], Awaitable[Reply]],
) -> web.StreamResponse:
    if (form := http.query["format"]) not in FORMATS:
        raise StreamdError(f"format is one of {', '.join(FORMATS)}")
    is_audit, is_csv = isinstance(request, requests.Audit), form == "csv"
    reply = await ask(request := msgspec.structs.replace(request, limit=_PAGE))
    name = f"{'audit' if is_audit else 'calls'}.{form}"
    response = web.StreamResponse(headers={"Content-Disposition": f'attachment; filename="{name}"'})
    response.content_type, response.charset = FORMATS[form], "utf-8"
    try:
        await response.prepare(http)
        header = csv_header(AuditEntry if is_audit else CallRecord)
        await response.write(header.encode() if is_csv else b"[")
        comma = b""
        while page := reply.audit or reply.call_records:
            data = csv_rows(page).encode() if is_csv else comma + msgspec.json.encode(page)[1:-1]
            await response.write(data)
            last, comma = page[-1], b",\n"
            after = last.entry if isinstance(last, AuditEntry) else last.record
            reply = await ask(msgspec.structs.replace(request, after=after))
        await response.write(b"" if is_csv else b"]\n")
    except (ConnectionError, StreamdError):
        if http.transport:
            http.transport.abort()  # so that half a file is not taken for a whole one
    return response
