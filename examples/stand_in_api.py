"""A made-up web API for the examples, on loopback. Usage: python stand_in_api.py [PORT]"""

import json
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ORDERS, PAGE_SIZE, PAGES_A_SECOND = 240, 20, 10
STOCK = {"bath": 14, "leeds": 0, "york": 31}

Answer = tuple[int, object]


class Api(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.lock = threading.Lock()
        self.page_times: deque[float] = deque(maxlen=PAGES_A_SECOND)

    def answer(self, path: str, query: dict[str, str]) -> Answer:
        with self.lock:
            match path.split("/")[1:]:
                case ["orders"]:
                    return self.orders(int(query.get("cursor", "after-0").removeprefix("after-")))
                case ["stock", shop] if shop in STOCK:
                    return 200, {"shop": shop, "units": STOCK[shop]}
            return 404, {"error": "not found"}

    def orders(self, after: int) -> Answer:
        now = time.monotonic()
        if len(self.page_times) == PAGES_A_SECOND and now - self.page_times[0] < 1:
            return 429, {"error": "too many requests"}
        self.page_times.append(now)
        last = min(after + PAGE_SIZE, ORDERS)
        orders = [{"id": n, "month": n % 12 + 1, "cents": n * 25} for n in range(after, last)]
        return 200, {"orders": orders, "next": f"after-{last}" if last < ORDERS else None}


class Handler(BaseHTTPRequestHandler):
    server: Api

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        status, data = self.server.answer(url.path, dict(parse_qsl(url.query)))
        # The examples invite their readers to kill the client.
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            if status == 429:
                self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(json.dumps(data).encode() + b"\n")


if __name__ == "__main__":
    with Api(int(sys.argv[1]) if sys.argv[1:] else 8750) as api, suppress(KeyboardInterrupt):
        print(f"Serving on http://127.0.0.1:{api.server_port}", flush=True)
        api.serve_forever()
