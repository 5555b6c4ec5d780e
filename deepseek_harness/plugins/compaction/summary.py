"""Asks the model for a summary: on top of its cached prefix where that fits, else in pieces."""

import itertools

from ...core.agents import Agent
from ...core.errors import Failure, LlmError
from ...core.llm import OVERFLOW, Header, Llm, Request, Route, check_not_cancelled
from ...core.messages import Message, Text, ToolCall, text_of, user_message
from ...core.secrets import SECRETS
from ...core.steps import REQUEST_FAILED, Attempt
from ...core.stream import Assembler, Finish
from ...core.tokens import estimate_header, estimate_messages, estimate_text
from .selection import Selection

INSTRUCTION = (
    "Summarize the work so far, for yourself: the rest of this conversation will be removed, and "
    "you will go on from the summary alone. Keep what the user asked for and ruled out, what was "
    "found and decided, the files and commands that matter, what is done and verified, what failed "
    "and why, and the next step. Use exact names. Write at most {words} words, and call no tool."
)
PREFACE = "Earlier messages were removed to save space. This is your summary of them:\n\n"
REJECTED = "summary_rejected"
NO_GAIN = "summary_no_gain"
_MAX_WORDS = 2500
_MAX_PIECES = 200
_MIN_PIECE = 100  # tokens


class Summariser:
    def __init__(self, agent: Agent, llm: Llm, route: Route, scale: float, focus: str) -> None:
        self._agent, self._llm, self._route = agent, llm, route
        self._scale = scale
        self._focus = f" Above all keep this: {focus}" if focus else ""

    async def summarise(self, selection: Selection) -> Message:
        """Raises LlmError."""
        if len(selection.old) == len(selection.kept):
            raise LlmError(
                Failure(NO_GAIN, "What is left is the prompt, the tools and your input.")
            )
        words = max(min(selection.summary_room // 2, _MAX_WORDS), 60)
        instruction = INSTRUCTION.format(words=words) + self._focus
        text = await self._on_the_prefix(selection.old, instruction, words)
        text = text or await self._in_pieces(selection.old_pruned, instruction, words)
        return user_message(PREFACE + text, "summary")

    def _room(self, words: int) -> int:
        """For a request, in estimated tokens, once the summary has its share."""
        window = self._llm.window(self._agent.ctx, self._route)
        return int(0.9 * window / self._scale) - 2 * words

    async def _on_the_prefix(self, old: list[Message], instruction: str, words: int) -> str | None:
        header = self._agent.session.history.header
        if not header or header.route != self._route:
            return None
        if estimate_header(header) + estimate_messages(old) > self._room(words):
            return None
        try:
            return await self._ask(header, old, instruction)
        except LlmError as error:
            if error.failure.code not in (OVERFLOW, REJECTED):
                raise
        return None

    async def _in_pieces(self, old: list[Message], instruction: str, words: int) -> str:
        """Each request has the summary so far, and the next stretch of the transcript."""
        options = self._llm.model(self._agent.ctx, self._route).options
        header = Header(self._route, "", (), options)
        rest, summary, shrink = "\n\n".join(map(_transcribe, old)), "", 1.0
        while True:
            so_far = f"\n\nThe summary so far, which yours replaces:\n{summary}" * bool(summary)
            whole = int(shrink * 0.8 * self._room(words)) - estimate_text(instruction)
            room = whole - estimate_text(so_far)
            # Counted as if each piece came with a full summary, so that none is paid for in vain.
            pieces = estimate_text(rest) / max(whole - 2 * words, _MIN_PIECE)
            if room < _MIN_PIECE or pieces > _MAX_PIECES:
                raise LlmError(Failure(OVERFLOW, "The context is too small to summarise in."))
            piece = rest[: room * 3]
            piece = piece[: len(piece) * room // max(estimate_text(piece), room)]
            try:
                summary = await self._ask(
                    header, [], f"{instruction}{so_far}\n\nTranscript:\n{piece}"
                )
            except LlmError as error:
                if error.failure.code != OVERFLOW:
                    raise
                shrink = min(shrink, shrink * estimate_text(piece) / room) / 2
                continue
            if not (rest := rest[len(piece) :]):
                return summary

    async def _ask(self, header: Header, prefix: list[Message], instruction: str) -> str:
        agent, session = self._agent, self._agent.session
        asked = {"prefix": len(prefix), "instruction": instruction}
        logged = session.append(
            "compaction/request", asked | ({} if prefix else {"header": header.to_json()})
        )
        request = Request(header, (*prefix, user_message(logged.data["instruction"], "compaction")))
        for number in itertools.count(1):
            reply = Assembler()
            outcome = await self._llm.stream(agent.ctx, request, reply)
            failure, text = _fault(outcome, reply), text_of(reply.so_far()).strip()
            if failure and (secrets := agent.ctx.find(SECRETS)):
                failure = failure._replace(message=secrets.mask_error(failure.message))
            result = {"error": failure.to_json()} if failure else {"text": text}
            spent = self._llm.spending(agent.ctx, self._route, reply.usage)
            event = session.append("compaction/attempt", {**result, **spent})
            if not failure:
                return event.data["text"]
            again = failure.retryable and await agent.ctx.serial(
                REQUEST_FAILED, Attempt(agent, number, failure)
            )
            check_not_cancelled()
            if not again:
                raise LlmError(failure)
        raise AssertionError


def _fault(outcome: Finish | Failure, reply: Assembler) -> Failure | None:
    if isinstance(outcome, Failure):
        empty = outcome.code == "empty_reply"
        return Failure(REJECTED, "The model's summary was empty.") if empty else outcome
    if outcome.reason == "max-tokens":
        return Failure(REJECTED, "The model's summary was cut off by its output limit.")
    if any(isinstance(block, ToolCall) for block in reply.so_far()):
        return Failure(REJECTED, "The model called a tool in place of a summary.")
    return None


def _transcribe(message: Message) -> str:
    parts = [block.text for block in message.content if isinstance(block, Text)]
    parts += (f"(calls {call.name} {call.arguments[:1000]})" for call in message.calls)
    return f"[{message.role}] {' '.join(parts)}"
