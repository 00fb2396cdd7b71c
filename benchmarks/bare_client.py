"""The call that we make to OpenAI's SDK, and nothing else: no retries, no scores, and no reply is kept."""

import asyncio
import gc
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import openai


async def ask_all(url: str, prompts: Iterator[str], concurrency: int) -> None:
    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=concurrency)
    transport = openai.DefaultAioHttpClient(limits=limits)
    async with openai.AsyncOpenAI(base_url=url, max_retries=0, http_client=transport) as client:

        async def work() -> None:
            for prompt in prompts:
                body = {"model": "fake", "messages": [{"role": "user", "content": prompt}], "max_tokens": 512}
                await client.post("/chat/completions", body=body, cast_to=object)

        await asyncio.gather(*(work() for _ in range(concurrency)))


if __name__ == "__main__":
    # As in `compass run`.
    gc.set_threshold(50_000, 20)
    lines = Path(sys.argv[2]).read_text().splitlines()
    asyncio.run(ask_all(sys.argv[1], (json.loads(line)["prompt"] for line in lines), int(sys.argv[3])))
