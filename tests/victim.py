"""A harness that keeps busy until it is killed. It prints each input that was acknowledged.

Usage: victim.py HOME URL SEED
"""

import asyncio
import itertools
import os
import random
import sys

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.testing import running


async def main(home, url, seed):
    draw = random.Random(seed)
    async with running(home, url, {"retry": {"first_delay": 0.001}}) as runtime:
        agent = await runtime.ctx.get(AGENTS).open(os.getcwd(), session_id="s")
        for n in itertools.count():
            text = f"input {seed}.{n};"
            await draw.choice([agent.followup, agent.steer, agent.inject])(text)
            print(text, flush=True)
            await asyncio.sleep(draw.uniform(0, 0.08))


asyncio.run(main(*sys.argv[1:]))
