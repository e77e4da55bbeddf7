"""A stand-in for Kinesis Video Streams and S3, on loopback."""

import hashlib
import hmac
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

STREAMS = "arn:aws:kinesisvideo:eu-west-2:123456789012:stream/centre-"
_SECRET = "not a real secret"


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.streams = {}
        """By ARN: the fragments, whose numbers count from 1. Or a queue of them, ended by None."""
        self.faults = defaultdict(list)
        """By ARN: what goes wrong with the next connections, one each."""
        self.objects, self.requests = {}, []

    @property
    def variables(self):
        """With these, boto3 reaches this server and nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_DEFAULT_REGION": "eu-west-2",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/nonexistent",
            "AWS_SHARED_CREDENTIALS_FILE": "/nonexistent",
            "no_proxy": "127.0.0.1",
        }


@contextmanager
def standing_in():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.requests.append(name := f"s3:/{unquote(self.path)}")
        if name in self.server.objects:
            return self._answer(200, self.server.objects[name])
        self._answer(404, b"<Error><Code>NoSuchKey</Code><Message>None</Message></Error>")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request, server = json.loads(body), self.server
        server.requests.append(request)
        if not self._is_signed(body):
            self._refuse(403, "InvalidSignatureException")
        elif request["StreamARN"] not in server.streams:
            self._refuse(404, "ResourceNotFoundException")
        elif self.path == "/getDataEndpoint":
            self._answer(200, json.dumps({"DataEndpoint": server.url}).encode())
        else:
            faults = server.faults[request["StreamARN"]]
            self._media(request, faults.pop(0) if faults else None)

    def _media(self, request, fault):
        if fault == "throttle":
            return self._refuse(400, "ClientLimitExceededException")
        found = self.server.streams[request["StreamARN"]]
        after = int(request["StartSelector"].get("AfterFragmentNumber", 0))
        parts = found[after:] if isinstance(found, list) else iter(found.get, None)
        if fault == "repeat":
            parts = found[after - 1 : after + 2]
        elif fault == "slow":
            parts = [parts[0][at : at + 3001] for at in range(0, len(parts[0]), 3001)]
        elif fault == "cut":
            parts = [parts[0], parts[1][:-200]]
        elif isinstance(fault, bytes):
            parts = [parts[0], fault]
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if fault == "cut":  # in one write, so that the audio and the cut arrive together
            self.close_connection = True
            return self.wfile.write(b"ffffff\r\n" + b"".join(parts))
        for part in parts:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            time.sleep(0.02 if fault == "slow" else 0)
        self.wfile.write(b"0\r\n\r\n")

    def _is_signed(self, body):
        """Signature Version 4, checked without boto3."""
        pattern = r"Credential=test/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        scope, names, given = re.search(pattern, self.headers["Authorization"]).groups()
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        whole = f"POST\n{self.path}\n\n{headers}\n{names}\n{hashlib.sha256(body).hexdigest()}"
        digest = hashlib.sha256(whole.encode()).hexdigest()
        text = f"AWS4-HMAC-SHA256\n{self.headers['X-Amz-Date']}\n{scope}\n{digest}"
        key = f"AWS4{_SECRET}".encode()
        for part in (*scope.split("/"), text):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == given and "/eu-west-2/kinesisvideo/" in scope

    def _refuse(self, status, name):
        self._answer(status, b'{"Message": "No."}', name)

    def _answer(self, status, body, error=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if error:
            self.send_header("x-amzn-ErrorType", error)
        self.end_headers()
        self.wfile.write(body)
