"""Parses the command line, and turns a command's outcome into a message and an exit status."""

import argparse
import io
import logging
import sys
from importlib import import_module

from ... import __version__
from ...core.errors import HarnessError
from ...core.permissions import MODES
from ...kernel import describe, log
from ...worker.launch import Launched
from .screen import Screen, harmless


def run_command(argv: list[str], spares: list[Launched]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    parser = _parser()
    options = _parse(parser, argv)
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    _show_warnings(options.debug)
    try:
        command = import_module(f".{options.command}", __package__)
        return command.main(options, spares)
    except HarnessError as error:
        log.error("%s", error, exc_info=True)
        return 2
    except Exception as error:
        log.exception("Internal error: %s. Run again with --debug for details.", describe(error))
        return 1


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """A task's words may stand among the flags. An unknown flag's value may be a key."""
    options, rest = parser.parse_known_args(argv)
    unknown = [word.partition("=")[0] for word in rest if word.startswith("-") and word != "-"]
    if unknown or (rest and "task" not in options):
        parser.error(f"unknown flag {unknown[0]}" if unknown else "too many arguments")
    if rest:
        options.task += rest
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dshpy", description="A coding agent with no dependencies.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"dshpy {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="dshpy")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("--debug", action="store_true", help="show tracebacks")
        return added

    run = command("run", "Do one task in the current folder.")
    run.add_argument("task", nargs="*", metavar="TASK", help="read from stdin if left out")
    run.add_argument("--json", action="store_true", help="print the session's events as JSON Lines")
    _add_session_flags(run)
    doctor = command("doctor", "Show what the sandbox really enforces here.")
    for each in (run, doctor):
        _add_settings_flags(each)
        _add_model_flags(each)
    trust = command("trust", "Review this folder's own settings, and let them take effect.")
    trust.add_argument("--yes", action="store_true", help="do not ask")
    trust.add_argument("--revoke", action="store_true", help="take the trust back")
    command("demo", "Watch a scripted model fix a small project. Needs no key.")
    return parser


def _add_session_flags(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--session", metavar="ID", help="resume this session, or start it")
    which.add_argument(
        "--continue", dest="resume", action="store_true", help="resume this folder's latest session"
    )


def _add_settings_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--patch", action="append", default=[], metavar="FILE", help="TOML rows to add or replace")
    add("--permission", choices=MODES, help="what the model may do unasked")
    add("--allow", action="append", metavar="RULE", help="say yes in advance: 'bash(git commit *)'")
    add("--max-steps", type=int, metavar="N", help="the most steps in a turn (default 1000)")


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--llm-base-url", dest="base_url", metavar="URL", help="of a chat/completions server")
    add("--llm-model", dest="model", metavar="NAME", help="the model's name on that server")
    add("--llm-provider", dest="provider", metavar="NAME", help="'deepseek', or a name of your own")
    add("--llm-api-key-env", dest="api_key_env", metavar="NAME", help="the variable with the key")
    for name, meaning in (("connect", "to connect"), ("request", "for one whole reply")):
        flag, setting = f"--llm-{name}-timeout", f"{name}_timeout"
        add(flag, dest=setting, type=float, metavar="SECONDS", help=f"time allowed {meaning}")
    add("--context-window", type=int, metavar="TOKENS", help="the size of the model's context")


class _Formatter(logging.Formatter):
    """One line for each problem. Tracebacks are for --debug."""

    def __init__(self, debug: bool) -> None:
        super().__init__()
        self._debug = debug

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record) if self._debug else record.getMessage()
        clear = "\r\x1b[K" * Screen(sys.stderr).live  # a status line may be showing
        return clear + harmless(f"dshpy: {text}")


def _show_warnings(debug: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(debug))
    logging.getLogger().addHandler(handler)
    log.setLevel(logging.DEBUG if debug else logging.WARNING)
