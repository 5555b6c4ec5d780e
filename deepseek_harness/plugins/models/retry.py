"""Tries a failed request again, after a growing pause, if its failure may pass."""

import asyncio
import os
from dataclasses import dataclass

from ...core.steps import REQUEST_FAILED, Attempt
from ...kernel import Context


@dataclass
class Config:
    retries: int = 5
    first_delay: float = 0.5
    max_delay: float = 10
    max_retry_after: float = 300
    """A server that asks for a longer wait than this is not tried again."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 0:
                raise ValueError(f"{name} must not be negative")


def delay_for(attempt: Attempt, config: Config) -> float | None:
    """Seconds until the next try, or None for no more."""
    asked = attempt.failure.retry_after or 0
    if not attempt.failure.retryable or attempt.number > config.retries:
        return None
    if asked > config.max_retry_after:
        return None
    backoff = min(config.first_delay * 2 ** min(attempt.number - 1, 30), config.max_delay)
    jitter = 0.1 * os.urandom(1)[0] / 255  # so that clients which failed together part ways
    return asked * (1 + jitter) if asked > backoff else max(asked, backoff * (1 - jitter))


def apply(ctx: Context, config: Config) -> None:
    async def retry(attempt: Attempt) -> bool | None:
        if (delay := delay_for(attempt, config)) is None:
            return None
        count = {"retry": attempt.number, "retries": config.retries}
        facts = {**count, "delayMs": round(delay * 1000), "error": attempt.failure.to_json()}
        attempt.agent.session.append_in_step("llm/retry", facts)
        await asyncio.sleep(delay)
        return True

    ctx.on(REQUEST_FAILED, retry, order=100)  # after plugins that can cure the cause
