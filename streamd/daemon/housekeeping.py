"""The jobs on the store that the daemon repeats for as long as it runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from streamd.base.errors import StreamdError
from streamd.calls.async_store import AsyncStore
from streamd.calls.call_log import CallLog
from streamd.calls.recorder import Recorder
from streamd.calls.site_sync import SiteSync
from streamd.calls.store_sync import StoreSync
from streamd.calls.voice_loader import VoiceLoader
from streamd.calls.webhook_sender import WebhookSender

log = logging.getLogger(__name__)

_POLL_S, _RETRY_S, _HOUR_S, _DAY_S = 0.25, 2, 3600, 86400


async def keep_house(
    store: AsyncStore,
    sync: StoreSync,
    site: SiteSync,
    loader: VoiceLoader,
    call_log: CallLog,
    recorder: Recorder,
    webhooks: WebhookSender,
) -> None:
    async def repeat(job: Callable[[], Awaitable[object]], pause_s: float) -> None:
        last_cause = None
        while True:
            try:
                await job()
            except Exception as error:
                # An outage has been logged by the store, and one line is enough for any cause.
                if store.is_readable and str(error) != last_cause:
                    is_expected = isinstance(error, StreamdError | OSError)
                    log.error("%s; this is tried again", error, exc_info=not is_expected)
                last_cause = str(error)
                await asyncio.sleep(_RETRY_S if store.is_readable else _POLL_S)
            else:
                last_cause = None
                await asyncio.sleep(pause_s)

    await asyncio.gather(
        repeat(sync.update_calls, _POLL_S),
        repeat(sync.update_lists, _POLL_S / 2),
        repeat(sync.update_search, 1),
        repeat(site.update_if_due, 1),
        repeat(loader.memory.update_if_due, _POLL_S),
        repeat(call_log.flush, 2 * _POLL_S),
        repeat(recorder.flush, _POLL_S),
        repeat(recorder.cut_off_others, 2),
        repeat(webhooks.send_due, 0.01),
        repeat(webhooks.keep_within_limits, 2),
        repeat(store.check_writable, 2),
        repeat(loader.forget_replaced, 1),
        repeat(partial(store.run_writing, store.records.tidy), _HOUR_S),
        repeat(loader.rebuild_outdated, _HOUR_S),
        repeat(loader.check_all, _DAY_S),
    )
