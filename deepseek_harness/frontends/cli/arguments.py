"""The command line."""

import argparse
from collections.abc import Callable

from ... import __version__
from ...core.permissions import MODES


def parse(argv: list[str]) -> argparse.Namespace:
    """A task's words may stand among the flags. An unknown flag's value may be a key."""
    parser = _parser(argv[:1] == ["sessions"])
    options, rest = parser.parse_known_args(argv)
    unknown = [word.partition("=")[0] for word in rest if word.startswith("-") and word != "-"]
    if unknown or (rest and "task" not in options):
        parser.error(f"unknown flag {unknown[0]}" if unknown else "too many arguments")
    if options.command is None:
        parser.exit(2, parser.format_help())
    if rest:
        options.task += rest
    return options


def _parser(with_sessions: bool) -> argparse.ArgumentParser:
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
    run.add_argument(
        "--attach", action="append", default=[], metavar="IMAGE", help="show it an image"
    )
    run.add_argument(
        "--thinking", choices=("on", "off", "default"), help="for this session, from now on"
    )
    run.add_argument(
        "--effort", metavar="LEVEL", help="how hard to think, such as low, high or max"
    )
    doctor = command("doctor", "Check the settings, the network, the model and the sandbox.")
    setup = command("setup", "Choose a model server, and save it.")
    for each in (run, doctor, setup):
        _add_settings_flags(each)
        _add_model_flags(each)
    trust = command("trust", "Review this folder's own settings, and let them take effect.")
    trust.add_argument("--yes", action="store_true", help="do not ask")
    trust.add_argument("--revoke", action="store_true", help="take the trust back")
    sessions = command("sessions", "List, search, fork, rewind, export and check stored sessions.")
    if with_sessions:  # nine more parsers, which no other command should wait for
        _add_session_actions(sessions)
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
    add("--llm-base-url", dest="base_url", metavar="URL", help="of a model server")
    add("--llm-protocol", dest="protocol", choices=("chat", "anthropic"), help="by default, chat")
    add("--llm-model", dest="model", metavar="NAME", help="the model's name on that server")
    add("--llm-provider", dest="provider", metavar="NAME", help="'deepseek', or a name of your own")
    add("--llm-api-key-env", dest="api_key_env", metavar="NAME", help="the variable with the key")
    for name, meaning in (("connect", "to connect"), ("request", "for one whole reply")):
        flag, setting = f"--llm-{name}-timeout", f"{name}_timeout"
        add(flag, dest=setting, type=float, metavar="SECONDS", help=f"time allowed {meaning}")
    add("--context-window", type=int, metavar="TOKENS", help="the size of the model's context")


def _add_session_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str, of_one: bool = True) -> Callable[..., object]:
        add = actions.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        ).add_argument
        if of_one:
            add("id", nargs="?", metavar="ID", help="by default, this folder's latest session")
        add("--json", action="store_true", help="print JSON, one object on each line")
        add("--patch", action="append", default=[], metavar="FILE", help="TOML rows to apply")
        add("--debug", action="store_true", default=argparse.SUPPRESS, help="show tracebacks")
        return add

    listing = action("list", "List this folder's sessions, the latest first.", of_one=False)
    search = action("search", "Find the sessions that hold all of these words.", of_one=False)
    search("words", nargs="+", metavar="WORD")
    for add in (listing, search):
        add("--all", action="store_true", help="of every folder")
        add("--limit", type=int, default=50, metavar="N", help="default 50; 0 for no limit")
    action("show", "Show a conversation, with its tokens, cost and time.")
    fork = action("fork", "Copy a session, to go on from there in another way.")
    fork("--turn", type=int, metavar="N", help="up to the end of this turn")
    add = action("rewind", "Go back to before a turn. It shows what it would do, and asks.")
    add("--turn", type=int, metavar="N", help="by default, the last")
    add("--only", choices=("conversation", "files"), help="by default, both")
    add("--undo", action="store_true", help="take back the last rewind")
    add("--yes", action="store_true", help="do not ask")
    add("--force", action="store_true", help="overwrite your own later changes too")
    add = action("export", "Write a session as Markdown, HTML or JSON Lines.")
    add("--format", choices=("markdown", "html", "jsonl"), help="by default, as FILE's name says")
    add("--output", "-o", metavar="FILE", help="by default, stdout")
    taking = action("import", "Store a session that was exported as JSON Lines.", of_one=False)
    taking("file", metavar="FILE")
    taking("--here", action="store_true", help="make the current folder its workspace")
    for add in (fork, taking):
        add("--as", dest="new_id", metavar="ID", help="the new session's id")
    add = action("verify", "Check a session's log.")
    add("--step", metavar="N", help="print the exact request of this step, or of TURN.STEP")
    action("delete", "Delete sessions for good.", of_one=False)("ids", nargs="+", metavar="ID")
