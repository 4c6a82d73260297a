"""A made-up paid API on loopback, which counts its calls. Usage: python upstream.py [PORT]"""

import json
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Upstream(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.lock = threading.Lock()
        self.keys: set[str] = set()
        self.in_flight = 0
        self.counts = {"calls": 0, "paid": 0, "connections": 0, "most_at_once": 0}

    def translate(self, text: str) -> tuple[int, str]:
        time.sleep(0.2)
        return (200, text.upper()) if text else (422, "there is no text")


class Handler(BaseHTTPRequestHandler):
    server: Upstream
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    is_counted = False

    def handle(self) -> None:
        # The example invites its readers to kill the client.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.answer(200, json.dumps(self.server.counts))

    def do_POST(self) -> None:
        api, counts = self.server, self.server.counts
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with api.lock:
            api.keys.add(self.headers["Idempotency-Key"])
            api.in_flight += 1
            counts["calls"] += 1
            counts["paid"] = len(api.keys)
            counts["connections"] += not self.is_counted
            counts["most_at_once"] = max(counts["most_at_once"], api.in_flight)
        self.is_counted = True
        status, translation = api.translate(text)
        with api.lock:
            api.in_flight -= 1
        self.answer(status, translation)

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    with Upstream(int(sys.argv[1]) if sys.argv[1:] else 8752) as api, suppress(KeyboardInterrupt):
        print(f"Serving on http://127.0.0.1:{api.server_port}", flush=True)
        api.serve_forever()
