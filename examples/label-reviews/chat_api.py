"""A made-up chat API that keeps a bill, on loopback. Usage: python chat_api.py [PORT]"""

import json
import sys
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMPLAINTS = {"broke", "late", "leaks", "noisy"}

Answer = tuple[int, object]


class Api(ThreadingHTTPServer):
    request_queue_size = 64
    retry_after = 1.0

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.lock = threading.Lock()
        self.requests = 0
        self.bill = {"answers": 0, "bad": 0, "tokens": 0}
        self.paid: Counter[tuple[str, str]] = Counter()
        self.replays: dict[str, object] = {}

    def answer(self, prompt: str, review: str, idempotency_key: str | None) -> Answer:
        with self.lock:
            self.requests += 1
            if self.requests % 15 == 0:
                return 429, {"error": {"message": "too many requests"}}
            if idempotency_key in self.replays:
                return 200, self.replays[idempotency_key]
            completion = self.complete(prompt, review)
            if idempotency_key:
                self.replays[idempotency_key] = completion
            return 200, completion

    def complete(self, prompt: str, review: str) -> object:
        """Bill a token a word. A review with a "!" gets broken JSON the first time."""
        self.paid[prompt, review] += 1
        label = "negative" if any(word in review for word in COMPLAINTS) else "positive"
        content = good = json.dumps({"label": label})
        if "JSON" not in prompt:
            content = f"Sounds {label}."
        elif "!" in review and self.paid[prompt, review] == 1:
            content = good[:-4]
        tokens = len(f"{prompt} {review} {content}".split())
        self.bill["answers"] += 1
        self.bill["bad"] += content != good
        self.bill["tokens"] += tokens
        return {
            "choices": [{"message": {"role": "assistant", "content": content}}],
            "usage": {"total_tokens": tokens},
        }


class Handler(BaseHTTPRequestHandler):
    server: Api

    def do_GET(self) -> None:
        self.send(*((200, self.server.bill) if self.path == "/bill" else (404, {})))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/chat/completions":
            self.send(404, {})
        elif not self.headers.get("Authorization", "").startswith("Bearer made-up-"):
            self.send(401, {"error": {"message": "wrong API key"}})
        else:
            prompt, review = (message["content"] for message in json.loads(body)["messages"])
            self.send(*self.server.answer(prompt, review, self.headers["Idempotency-Key"]))

    def log_message(self, *_: object) -> None:
        """The page /bill tells what has happened."""

    def send(self, status: int, data: object) -> None:
        body = f"{json.dumps(data)}\n".encode()
        with suppress(ConnectionError):  # The caller may have been killed.
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", f"{self.server.retry_after:g}")
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


if __name__ == "__main__":
    with Api(int(sys.argv[1]) if sys.argv[1:] else 8751) as api, suppress(KeyboardInterrupt):
        print(f"Serving on http://127.0.0.1:{api.server_port}", flush=True)
        api.serve_forever()
