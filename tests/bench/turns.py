"""Measures a start, a step and a stream in each protocol. Run: python3 tests/bench/turns.py"""

import compileall
import statistics

from sessions import ROOT, TimedServer, milliseconds, on_a_desk
from streams import chat_stream, messages_stream

from deepseek_harness.core.messages import Text, ToolCall
from deepseek_harness.testing import ModelServer, Reply

STEPS, CHUNKS = 100, 50_000


def measure(desk, protocol):
    stream = {"chat": chat_stream, "anthropic": messages_stream}[protocol]
    command = "run", "Go.", "--llm-protocol", protocol
    done = Reply([b"".join(stream([Text("done")]))])

    def step(tool, arguments):
        calls = (ToolCall(f"c{n}", tool, arguments % n) for n in range(STEPS))
        with TimedServer(*(Reply([b"".join(stream([each]))]) for each in calls), done) as server:
            assert desk.cli(*command, server=server).status == 0
        return 1000 * statistics.mean(server.gaps)

    for n in range(STEPS):
        desk.write(f"{n}.txt", f"line of file {n}\n" * 100)
    with ModelServer(then=done) as server:
        start = milliseconds(desk, *command, server=server, rounds=11)
    *opening, token, closing = stream([Text("ab ")])
    if protocol == "anthropic":
        token, closing = opening.pop(), token + closing
    tokens = (token.replace(b"ab ", b"%d " % n) for n in range(CHUNKS))
    with ModelServer(then=Reply([b"".join([*opening, *tokens, closing])])) as server:
        chunk = 1000 * (milliseconds(desk, *command, server=server, rounds=3) - start) / CHUNKS
    read, shell = step("read", '{"file_path": "%d.txt"}'), step("bash", '{"command": "echo %d"}')
    print(f"| `{protocol}` | {start:.0f} ms | {read:.1f} ms | {shell:.1f} ms | {chunk:.1f} µs |")


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "deepseek_harness", quiet=2)
    print("| Protocol | One answer | A `read` step | A `bash` step | A streamed chunk |")
    for each in ("chat", "anthropic"):
        on_a_desk(measure, each)
