"""Listens for HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamd.calls.feed import Feed
from streamd.calls.operations import Operations
from streamd.host.access import Keys
from streamd.host.http import serve_http
from streamd.host.network import Listener
from streamd.web.api import Api

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def listen(
    listener: Listener, operations: Operations, feed: Feed, keys: Keys
) -> AsyncIterator[None]:
    listener.require_access_control("http_tls")

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def readiness(_: web.Request) -> web.Response:
        state = operations.status().state
        return web.Response(text=f"{state}\n", status=200 if state == "ready" else 503)

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(operations.calls.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.on_response_prepare.append(_protect)
    app.add_routes(
        [web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)]
    )
    app.add_routes(Api(operations, feed, keys).routes())
    app.router.add_get("/", partial(_file, _STATIC / "index.html"))
    app.add_routes([web.get(f"/{path.name}", partial(_file, path)) for path in _STATIC.iterdir()])
    runner = web.AppRunner(app, shutdown_timeout=0.2)
    await runner.setup()
    assert runner.server
    server = await serve_http(listener, runner.server, listener.settings.http_tls)
    try:
        yield
    finally:
        server.close()
        await runner.cleanup()


async def _file(path: Path, _: web.Request) -> web.Response:
    kind = {
        ".html": "text/html",
        ".js": "text/javascript",
        ".css": "text/css",
        ".svg": "image/svg+xml",
    }
    return web.Response(body=path.read_bytes(), content_type=kind[path.suffix], charset="utf-8")


async def _protect(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
