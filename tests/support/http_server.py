"""An HTTP server on loopback, with fault injection."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from mimetypes import guess_type
from urllib.parse import urlsplit

import pytest


@pytest.fixture
def disable_rate_limits(monkeypatch):
    """Remove the delays between requests."""
    monkeypatch.setattr("longplay.video.download.REQUEST_INTERVAL_S", 0)
    monkeypatch.setattr("longplay.video.download.DOWNLOAD_INTERVAL_S", 0)


class FaultInjectingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, urlsplit(self.path).path.lstrip("/")
        server.requests.append((name, self.headers))
        server.queries.append(urlsplit(self.path).query)
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if server.cookie and server.cookie not in self.headers.get("Cookie", ""):
            fault = 403
        if server.authorization not in (None, self.headers.get("Authorization")):
            fault = 401
        if fault in ("endless video", "endless page"):
            self.send_endless_body(is_page=fault == "endless page")
            return
        if isinstance(fault, int) or not (server.directory / name).is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        if fault == "disconnect":
            return
        content = (server.directory / name).read_bytes()
        offset = int(self.headers.get("Range", "bytes=0-").split("=")[1].split("-")[0])
        body = content[offset:]
        self.send_response(206 if offset else 200)
        self.send_header("Content-Type", guess_type(name)[0] or "application/octet-stream")
        self.send_header("Content-Length", len(body))
        self.send_header("Set-Cookie", "rotated=also-secret")
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        self.wfile.write(body[: len(body) // 4] if fault == "truncate" else body)

    def send_endless_body(self, is_page):
        """Send a body without a Content-Length, until the client disconnects."""
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if is_page else "video/mp4")
        self.end_headers()
        while True:
            self.wfile.write(b"<html>" * 10_000 if is_page else bytes(60_000))

    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory):
    """Serve the files in `directory`. `faults[name]` lists faults for its next requests.

    A fault is a status, "truncate", "disconnect", "endless video", "endless page" or None.
    """
    directory.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.directory, server.url = directory, f"http://127.0.0.1:{server.server_port}"
        server.requests, server.faults, server.cookie = [], defaultdict(list), None
        server.queries = []
        server.authorization = None
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
