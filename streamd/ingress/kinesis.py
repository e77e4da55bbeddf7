"""Reads Kinesis video streams.

boto3 finds a stream's endpoint and signs the request. The stream itself is read with aiohttp,
since boto3 would hold a thread for each call, and gives no bytes until it has all that were asked.
"""

import asyncio
import json
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

import aiohttp

from streamd.base.errors import StreamdError
from streamd.host import aws
from streamd.wire.contact import Interrupted

_CONNECT_S, _READ_S = 3, 10  # Kinesis itself closes a stream that has had no fragment for 3 s
_THREADS = 8
_MOST_ERROR_BYTES = 2000
_MAY_PASS = "LimitExceeded", "Throttling", "InvalidEndpoint", "Expired"  # parts of errors' names


class Kinesis:
    """The region is the site's, and every host is the one that AWS names for it."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._client, self._credentials = aws.client(
            "kinesisvideo",
            region,
            connect_timeout=_CONNECT_S,
            read_timeout=_CONNECT_S,
            retries={"total_max_attempts": 1},  # whoever reads tries again
            max_pool_connections=_THREADS,
        )
        self._urls: dict[str, str] = {}
        """By ARN, for as long as they work. Asking for one counts against the account's quota."""
        self._threads = ThreadPoolExecutor(_THREADS, "aws")
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_S, sock_read=_READ_S),
            trust_env=True,  # a proxy, as for boto3
        )

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await self._http.close()

    async def media(self, arn: str, after: str | None) -> AsyncGenerator[bytes, None]:
        """The fragments after one, or else from now. Empty bytes first say that Kinesis agrees.

        After `Interrupted` another try may succeed, and after any other error none can.
        """
        start = {"StartSelectorType": "NOW"}
        if after:
            start = {"StartSelectorType": "FRAGMENT_NUMBER", "AfterFragmentNumber": after}
        body = json.dumps({"StreamARN": arn, "StartSelector": start}).encode()
        known, loop = self._urls.pop(arn, None), asyncio.get_running_loop()
        url, headers = await loop.run_in_executor(self._threads, self._prepare, arn, known, body)
        try:
            async with self._http.post(url, data=body, headers=headers, allow_redirects=False) as r:
                if r.status != 200:
                    name = r.headers.get("x-amzn-ErrorType") or r.headers.get("x-amz-ErrorType", "")
                    said = (await r.content.read(_MOST_ERROR_BYTES)).decode(errors="replace")
                    raise _refusal(r.status, f"{name.partition(':')[0]} {said}")
                self._urls[arn] = url
                yield b""
                # When the connection is cut, aiohttp drops what is unread. That is asked for again.
                async for data in r.content.iter_any():
                    yield data
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError) as error:
            raise Interrupted(f"the connection to Kinesis failed: {type(error).__name__}") from None

    def _prepare(self, arn: str, url: str | None, body: bytes) -> tuple[str, dict[str, str]]:
        """GetMedia's URL and signed headers."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if not url:
                found = self._client.get_data_endpoint(StreamARN=arn, APIName="GET_MEDIA")
                url = f"{found['DataEndpoint'].rstrip('/')}/getMedia"
            credentials = self._credentials.get_frozen_credentials()
        except ClientError as error:
            said = " ".join(error.response["Error"].get(key) or "" for key in ("Code", "Message"))
            raise _refusal(error.response["ResponseMetadata"]["HTTPStatusCode"], said) from None
        except BotoCoreError as error:
            raise Interrupted(str(error)) from None
        request = AWSRequest("POST", url, {"Content-Type": "application/json"}, body)
        SigV4Auth(credentials, "kinesisvideo", self._region).add_auth(request)
        return url, dict(request.headers)


def _refusal(status: int, said: str) -> StreamdError:
    may_pass = status >= 500 or status in (408, 429) or any(name in said for name in _MAY_PASS)
    message = f"Kinesis answered {status}: {said.strip()[:300]!r}"
    return Interrupted(message) if may_pass else StreamdError(message)
