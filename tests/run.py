"""Runs every check, in a virtual environment that it sets up: ruff, pyright and pytest.

Further arguments go to pytest, and then only pytest runs.
"""

import argparse
import os
import subprocess
import sys
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import peers

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv/bin/python"


def prepare_environment():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    tools, backend = project["dependency-groups"]["dev"], project["build-system"]["requires"]
    stamp, wanted = ROOT / ".venv/installed.txt", repr((sys.version, str(ROOT), tools, backend))
    if stamp.exists() and stamp.read_text() == wanted:
        return
    venv.create(ROOT / ".venv", with_pip=True, clear=True, symlinks=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, *tools, *backend], check=True)
    stamp.write_text(wanted)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--peers", action="store_true", help="install the outside programs too")
    parser.add_argument("--real-model", action="store_true", help="and run a real model")
    options, for_pytest = parser.parse_known_args()
    prepare_environment()
    required = [*peers.STANDARD * options.peers, *peers.REAL_MODEL * options.real_model]
    peers.install(required)
    environment = {
        **os.environ,
        "DSHPY_REQUIRED_PEERS": " ".join(required),
        "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1",  # or it asks the network for a newer version
    }
    if for_pytest:
        return subprocess.run(
            [PYTHON, "-m", "pytest", *for_pytest], cwd=ROOT, env=environment
        ).returncode
    shares = min(os.cpu_count() or 1, 8)
    checks = ["ruff check", "ruff format --check", "pyright"]
    checks += (f"pytest -q -p no:cacheprovider --share {n}/{shares}" for n in range(shares))

    def run(check):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([PYTHON, "-m", *check.split()], cwd=ROOT, env=environment, **streams)
        print(f"== {check}\n{done.stdout}", end="", flush=True)
        return done.returncode

    with ThreadPoolExecutor(shares) as pool:
        failed = [
            check for check, status in zip(checks, pool.map(run, checks), strict=True) if status
        ]
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
