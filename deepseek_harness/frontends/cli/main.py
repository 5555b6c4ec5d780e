"""Runs a command, and turns its outcome into a message and an exit status."""

import io
import logging
import sys
from importlib import import_module

from ...core.errors import HarnessError
from ...kernel import describe, log
from ...worker.launch import Launched
from .arguments import parse
from .screen import Screen, harmless


def run_command(argv: list[str], spares: list[Launched]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    options = parse(argv)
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
