"""One HTTP endpoint for every service: it works out which call a request is and hands it on."""

import contextlib
import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

from tests.harness.ec2.wire import model, parse_query


@dataclass
class Call:
    action: str  # as IAM names it: "ec2:CreateFleet"
    params: dict  # as boto3 takes them
    region: str
    time: float = field(default_factory=time.time)
    error: str | None = None  # the code that it was refused with
    needs: list = field(default_factory=list, repr=False)
    access_key: str = ""


class Server(ThreadingHTTPServer):
    """answer(call, request) gives (status, headers, body), or None to hang up."""

    request_queue_size = 256

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=(0.05,), name="strict-aws", daemon=True).start()

    def server_bind(self):
        # HTTPServer's own would ask DNS for a host name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            # Tests kill callers in mid-request.
            with contextlib.suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        scope = re.search(r"Credential=([^/]*)/\d+/([^/]+)/([^/]+)/", self.headers.get("Authorization", ""))
        if len(body) < length:
            reply = None
        elif scope is None:
            reply = 403, {}, b"The request is not signed"
        else:
            access_key, region, service = scope.groups()
            operation, params = self._decode(service, body)
            request = self.command, self.path, dict(self.headers), body
            reply = self.server.answer(Call(f"{service}:{operation}", params, region, access_key=access_key), request)
        if reply is None:
            self.close_connection = True
            return
        status, headers, payload = reply
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(payload)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_PUT = do_DELETE = do_POST

    def _decode(self, service, body):
        if target := self.headers.get("X-Amz-Target"):
            return target.rpartition(".")[2], json.loads(body or "{}")
        if self.command == "GET" and (found := _rest_call(service, self.path)):
            return found
        fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        if "Action" in fields:
            return fields["Action"], parse_query(service, fields["Action"], fields)
        return f"{self.command} {self.path}", {}

    def log_message(self, *_):
        pass


def _rest_call(service, target):
    """The GET operation whose route in botocore's model matches, and its arguments."""
    path, _, query = target.partition("?")
    for operation in map(model(service).operation_model, model(service).operation_names):
        route = re.sub(r"\{(\w+)\+?}", r"(?P<\1>[^/]+)", operation.http["requestUri"])
        if operation.http["method"] == "GET" and (match := re.fullmatch(route, path)):
            given = {key: unquote(value) for key, value in match.groupdict().items()} | dict(parse_qsl(query))
            names = {m.serialization.get("name", name): name for name, m in operation.input_shape.members.items()}
            return operation.name, {names[key]: value for key, value in given.items()}
    return None
