"""The command's entry point: what must happen before anything else is imported."""

import gc
import os  # like the other two, built into Python, so no file of the user's can stand in for it
import sys


def _forget_current_folder() -> None:
    """`python -m` puts the user's project on the path, where any file could pose as a module."""
    try:
        here = os.path.realpath(".")
    except OSError:  # it has been deleted
        return
    library = os.path.realpath(os.path.dirname(os.__file__))
    if here not in (library, os.path.join(library, "lib-dynload")):
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]


def main() -> int:
    _forget_current_folder()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("deepseek-harness-python needs Python 3.11 or newer.")
    gc.disable()  # importing makes many objects and no garbage; the command turns it on again
    try:
        from .worker.launch import Launched

        # A worker boots on another core while this process imports.
        spares = [Launched()] if sys.argv[1:2] == ["run"] else []
        try:
            from .frontends.cli.main import run_command

            return run_command(sys.argv[1:], spares)
        finally:
            for spare in spares:
                spare.end(patience=1)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
