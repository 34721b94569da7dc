"""A real HTTP server on loopback that behaves like an object store, on a good day or a bad one."""

import os
import random
import re
import select
import socket
import struct
import threading
import time
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

# "cut" closes the connection halfway through the body; "short" sends half and declares that length.
FAULTS = ("429", "500", "503", "reset", "stall", "cut", "short")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: dict
    body: bytes


class Server:
    """Serves ``folder`` at ``url`` inside a ``with`` block. Every attribute may be changed while it runs.

    ``route(request)`` is asked first, and returns None or ``(status, body)`` or ``(status, body, headers)``.
    A share ``fault_rate`` of requests fail, in a way that depends on the seed and the request but not on timing.
    ``tls`` is a server's SSLContext, and ``pace`` the seconds to wait before each kilobyte of a body.
    ``log`` holds every Request, ``bytes_sent`` counts bodies, and ``faults_made`` counts by kind.
    """

    def __init__(
        self, folder=None, *, delay=0.0, fault_rate=0.0, faults=FAULTS, seed=0, stall=2.0, route=None, tls=None
    ):
        self.folder = folder and Path(folder).resolve()
        self.delay, self.fault_rate, self.faults, self.seed = delay, fault_rate, faults, seed
        self.stall, self.route, self.tls, self.pace = stall, route, tls, 0.0
        self._lock, self._closing, self._connections = threading.Lock(), threading.Event(), set()
        self.reset()

    def reset(self):
        self.log, self.bytes_sent, self.faults_made, self._seen = [], 0, Counter(), Counter()
        self.handshakes = 0

    @property
    def requests(self):
        return len(self.log)

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), self._handler())
        self._http.owner = self
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _handler(self):
        return _Handler

    def _admit(self, request):
        """Log a request, and choose its fault, if any."""
        identity = (request.path, request.headers.get("range"), request.body)
        with self._lock:
            self.log.append(request)
            if not self.fault_rate:
                return None
            self._seen[identity] += 1
            dice = random.Random(repr((self.seed, identity, self._seen[identity])))
            if dice.random() >= self.fault_rate:
                return None
            fault = dice.choice(self.faults)
            self.faults_made[fault] += 1
            return fault


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512

    def finish_request(self, request, client_address):
        if not self.owner.tls:
            super().finish_request(request, client_address)
            return
        self.owner.handshakes += 1
        with suppress(OSError), self.owner.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        connections = self.server.owner._connections
        connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        connections.discard(self.connection)

    def answer(self):
        owner, address = self.server.owner, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, unquote(address.path), address.query, headers, body)
        self.fault = owner._admit(request)
        time.sleep(owner.delay)
        if self.fault == "stall":
            owner._closing.wait(owner.stall)
        if self.fault in ("reset", "stall"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
        elif self.fault and self.fault.isdigit():
            self.reply(int(self.fault), b"")
        else:
            self.reply(*((owner.route and owner.route(request)) or _file_reply(owner.folder, request)))

    do_GET = do_HEAD = do_POST = answer

    def reply(self, status, body, headers=None):
        half = body[: len(body) // 2]
        self.send_response(status)
        for name, value in {"Content-Length": len(half if self.fault == "short" else body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            sent = half if self.fault in ("cut", "short") else body
            with self.server.owner._lock:
                self.server.owner.bytes_sent += len(sent)
            step = 1000 if self.server.owner.pace else len(sent) + 1
            for start in range(0, len(sent), step):
                time.sleep(self.server.owner.pace)
                self.wfile.write(sent[start : start + step])
        self.close_connection |= self.fault == "cut"


class Proxy(Server):
    """A company's proxy, which tunnels to the given Servers and no others. ``login`` is the "user:password" it wants.

    ``route`` may refuse a tunnel. ``log`` holds a Request for each that was asked for.
    """

    def __init__(self, *servers, login=None):
        super().__init__()
        self.ports, self.login = {urlsplit(server.url).port for server in servers}, login

    def _handler(self):
        return _Tunnel


class _Tunnel(_Handler):
    def do_CONNECT(self):
        owner, headers = self.server.owner, {name.lower(): value for name, value in self.headers.items()}
        owner._admit(request := Request(self.command, self.path, "", headers, b""))
        host, _, port = self.path.rpartition(":")
        self.fault, self.close_connection = None, True
        if owner.login and headers.get("proxy-authorization") != f"Basic {b64encode(owner.login.encode()).decode()}":
            self.reply(407, b"", {"Proxy-Authenticate": 'Basic realm="company"'})
        elif refusal := owner.route and owner.route(request):
            self.reply(*refusal)
        elif host != "127.0.0.1" or int(port) not in owner.ports:
            self.reply(403, b"")
        else:
            with socket.create_connection((host, int(port))) as onward:
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                other = {self.connection: onward, onward: self.connection}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)


def _file_reply(folder, request):
    path = folder and folder / request.path.lstrip("/")
    if not path or ".." in path.parts or not path.is_file():
        return 404, b""
    status = path.stat()
    with path.open("rb") as file:
        return ranged_reply(request, status.st_size, lambda a, b: os.pread(file.fileno(), b - a, a), status.st_mtime)


# Ways for a reply to be wrong though its length is right.
GARBLINGS = {
    "page": lambda body: (b"<html>Sign in to this network</html>" * len(body[::30]))[: len(body)],
    "zeros": lambda body: bytes(len(body)),
    "blank end": lambda body: body[: len(body) // 8].ljust(len(body), b"\0"),
    "noisy end": lambda body: body[: len(body) // 8] + random.Random(0).randbytes(len(body) - len(body) // 8),
}


def garbled(server, request, kind):
    """The reply that ``server`` would give from its folder, with other bytes in it."""
    status, body, *headers = _file_reply(server.folder, request)
    return status, GARBLINGS[kind](body), *headers


def ranged_reply(request, size, read, modified=0.0):
    """The reply for a file of ``size`` bytes, which ``read(start, end)`` gives."""
    headers = {
        "Accept-Ranges": "bytes",
        "ETag": f'"{modified}-{size}"',
        "Last-Modified": formatdate(modified, usegmt=True),
    }
    if request.method == "HEAD":
        return 200, b"", {**headers, "Content-Length": size}
    span = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))
    if not span:
        return 200, read(0, size), headers
    first, last = span.groups()
    start, end = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
    if start >= size:
        return 416, b"", {"Content-Range": f"bytes */{size}"}
    return 206, read(start, end), {**headers, "Content-Range": f"bytes {start}-{end - 1}/{size}"}
