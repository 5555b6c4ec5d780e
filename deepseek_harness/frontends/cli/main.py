"""Parses the command line, and turns a command's outcome into a message and an exit status."""

import argparse
import io
import logging
import sys
from importlib import import_module

from ... import __version__
from ...core.errors import HarnessError
from ...kernel import describe, log
from ...worker.launch import Launched
from .screen import harmless


def run_command(argv: list[str], spares: list[Launched]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    parser = _parser()
    options = parser.parse_args(argv)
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
    _add_model_flags(run)
    command("demo", "Watch a scripted model fix a small project. Needs no key.")
    return parser


def _add_session_flags(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--session", metavar="ID", help="resume this session, or start it")
    which.add_argument(
        "--continue", dest="resume", action="store_true", help="resume this folder's latest session"
    )
    parser.add_argument(
        "--patch", action="append", default=[], metavar="FILE", help="TOML rows to add or replace"
    )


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
        return harmless(f"dshpy: {text}")


def _show_warnings(debug: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(debug))
    logging.getLogger().addHandler(handler)
    log.setLevel(logging.DEBUG if debug else logging.WARNING)
