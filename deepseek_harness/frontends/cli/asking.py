"""Puts approval questions to the person at the terminal."""

import asyncio
import os
import sys
import termios

from ...core.approvals import Answer, Question
from .screen import BOLD, DIM, GREEN, RED, YELLOW, Screen

_DIFF_STYLES = {"+": GREEN, "-": RED, "@": DIM}


def can_ask() -> bool:
    """A job in the background must not read the terminal, or it is stopped."""
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def ask(screen: Screen, question: Question) -> Answer | None:
    folder = question.call.arguments.get("workdir", ".")
    screen.line(f"\nAllow {question.call.name}{f' in {folder}' * (folder != '.')}?", BOLD)
    # Every line is marked as quoted, so that none can pose as ours.
    for line in question.subject.split("\n"):
        screen.line(f"  │ {line}")
    for line in question.diff.splitlines():
        screen.line(f"  │ {line}", _DIFF_STYLES.get(line[:1], ""))
    if question.reason:
        screen.line(f"The model says: {' '.join(question.reason.split())}", DIM)
    screen.line(f"Asked because {question.cause}.", YELLOW)
    for rule in question.rules:
        screen.line(f"Always would allow, in this folder: {rule}", DIM)
    choices = "y = once, " + "a = always, " * bool(question.rules) + "n = no, or type why not: "
    while True:
        termios.tcflush(0, termios.TCIFLUSH)  # what was typed earlier was no answer to this
        screen.prompt(choices)
        if not (typed := await _read_line()):
            return None
        if (word := typed.strip().lower()) in ("y", "yes"):
            return Answer("once")
        if word not in ("a", "always"):
            return Answer("denied", "" if word in ("n", "no") else typed.strip())
        if question.rules:
            return Answer("always")


async def _read_line() -> str:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, ready.set)
    try:
        await ready.wait()
        return os.read(0, 4096).decode(errors="replace")
    finally:
        loop.remove_reader(0)
