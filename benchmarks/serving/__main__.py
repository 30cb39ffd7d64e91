"""Request rates and times to first token of any OpenAI-compatible server, or of two side by side.

The API key is read from OPENAI_API_KEY.
"""

import argparse
import asyncio
import json

from benchmarks.harness.client import Endpoint, Json, session
from benchmarks.rows import table
from benchmarks.serving import rates


async def find(url: str, fields: Json) -> Endpoint:
    url = url.rstrip("/").removesuffix("/v1") + "/v1"
    async with session() as http, http.get(f"{url}/models", raise_for_status=True) as response:
        return Endpoint(url, (await response.json())["data"][0]["id"], fields=fields)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("url", help="such as http://omni:8000/v1")
    parser.add_argument("--peer", metavar="URL", help="a server of the same model to compare with")
    parser.add_argument(
        "--fields", type=json.loads, default={}, help="JSON added to URL's requests"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--at-once", type=int, default=4, help="requests in flight, for rates")
    options = parser.parse_args()
    ours = asyncio.run(find(options.url, options.fields))
    peer = asyncio.run(find(options.peer, {})) if options.peer else None
    print(table(rates.compare(ours, peer, options.rounds, options.at_once)))


if __name__ == "__main__":
    main()
