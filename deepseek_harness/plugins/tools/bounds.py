"""Cuts any tool's long result down to its head and tail, with a pointer to the whole."""

from ...core.messages import Text
from ...core.secrets import SECRETS
from ...core.tools import POST_EXECUTE, Call, Result
from ...core.world import WORLD, WorldError
from ...kernel import Context, Next

inject = (SECRETS, WORLD)


def apply(ctx: Context) -> None:
    async def bound(
        outcome: tuple[Call, Result], next: Next[tuple[Call, Result], Result]
    ) -> Result:
        result, limit = await next(outcome), outcome[0].agent.result_limit
        if len(result.text.encode(errors="replace")) <= limit:
            return result
        text = ctx.get(SECRETS).clean(result.text)  # before a cut can split a key
        try:
            text = await ctx.get(WORLD).clip(outcome[0].agent, text)
        except WorldError as error:
            text = f"{text[: limit // 16]}\n[The middle is lost: {error}]\n{text[-limit // 8 :]}"
        others = (block for block in result.blocks if not isinstance(block, Text))
        return result._replace(content=(Text(text), *others))

    ctx.on(POST_EXECUTE, bound, order=-100)  # outermost, so that it has the last word
