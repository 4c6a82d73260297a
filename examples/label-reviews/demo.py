"""Label the reviews with the stand-in API, and kill the run on the way. Usage: python demo.py"""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from chat_api import Answer, Api

RUN = "run label.yaml --each reviews.csv -j 4 -o out/labels.xlsx"


class Show(Api):
    """Runs loopkit, and kills it once a number of answers have been paid for."""

    def loopkit(self, words: str, killed_after: float = float("inf")) -> None:
        print(f"\n$ loopkit {words}", flush=True)
        self.killed_after = killed_after
        self.process = subprocess.Popen([sys.executable, "-m", "loopkit", *words.split()])
        if (code := self.process.wait()) > 0:
            sys.exit(code)
        print("kill -9\n" if code else "", "The bill: ", self.bill, sep="")

    def answer(self, prompt: str, review: str, idempotency_key: str | None) -> Answer:
        answer = super().answer(prompt, review, idempotency_key)
        if self.bill["answers"] >= self.killed_after:
            self.process.kill()
        return answer


os.chdir(Path(__file__).parent)
shutil.rmtree("out", ignore_errors=True)
with Show(0) as api:
    threading.Thread(target=api.serve_forever, daemon=True).start()
    os.environ |= {
        "API_URL": f"http://127.0.0.1:{api.server_port}",
        "API_KEY": "made-up-key",
        "LOOPKIT_STATE_DIR": "out/state",
        "no_proxy": "127.0.0.1",
    }
    api.loopkit(f"{RUN} --limit 10")
    api.loopkit(f"{RUN} --budget 1000", killed_after=25)
    api.loopkit("resume")
print(f"\n{api.bill['answers'] - api.bill['bad']} good answers were paid for, for 40 reviews.")
print(f"The labels are in {Path('out/labels.xlsx').resolve()}")
