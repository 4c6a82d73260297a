"""Find each address with an API that charges for every call. Running it again costs nothing."""

import asyncio
import csv
import hashlib
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import loopkit

HERE = Path(__file__).parent
API = os.environ.get("API_URL", "http://127.0.0.1:8750")


def locate(address: str) -> Any:
    # A call that was in flight at a crash is sent again, and the key tells the API it is a repeat.
    headers = {"Idempotency-Key": hashlib.sha256(address.encode()).hexdigest()}
    request = Request(f"{API}/geocode?{urlencode({'address': address})}", headers=headers)
    with urlopen(request, timeout=30) as response:
        return json.load(response)


async def main() -> None:
    addresses = (HERE / "addresses.txt").read_text(encoding="utf-8").splitlines()
    async with (
        loopkit.Runtime(HERE, state_dir=HERE / ".loopkit") as runtime,
        runtime.map(locate, addresses, run_id="addresses", parallel=4, retries=2) as rows,
    ):
        places = {row["item"]: row["output"] async for row in rows}
    (HERE / "out").mkdir(exist_ok=True)
    with (HERE / "out/places.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["address", "lat", "lon"])
        writer.writeheader()
        writer.writerows({"address": address, **places[address]} for address in addresses)
    print(f"Wrote {len(addresses)} places to out/places.csv")


if __name__ == "__main__":
    asyncio.run(main())
