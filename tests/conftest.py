import asyncio
import inspect
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import peers
import pytest
from support import Desk

PROXY_VARIABLES = [name for name in os.environ if name.lower().endswith("_proxy")]


def pytest_addoption(parser):
    parser.addoption("--share", default="0/1", metavar="I/N", help="run every Nth test, from I")


def pytest_collection_modifyitems(config, items):
    start, step = map(int, config.getoption("--share").split("/"))
    items[:] = items[start::step]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs `async def` tests, and fails one that leaves a task behind."""
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None

    async def run():
        async with asyncio.timeout(120):  # only so that a hang has a traceback
            await test(
                **{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
            )
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(run())
    return True


@pytest.fixture
def desk(monkeypatch):
    # Not under /tmp, which the sandbox replaces with a folder that commands may write.
    root = Path(tempfile.mkdtemp(prefix="dshpy-test-", dir="/var/tmp")).resolve()
    made = Desk(root)
    for name in ("DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL", *PROXY_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    for name, value in made.places.items():
        monkeypatch.setenv(name, value)
    yield made
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def peer():
    """Gives the path of an outside program."""

    def find(name):
        required = name in os.environ.get("DSHPY_REQUIRED_PEERS", "").split()
        # A real model takes minutes, so it runs only when it is asked for.
        if (path := peers.find(name)) and (required or name not in peers.REAL_MODEL):
            return path
        if required:
            pytest.fail(f"{name} should have been installed")
        flag = "--real-model" if name in peers.REAL_MODEL else "--peers"
        return pytest.skip(f"needs {name}; run tests/run.py {flag}")

    return find


@pytest.fixture
def git(desk, peer):
    def run(*arguments, cwd=desk.work):
        return subprocess.check_output([peer("git"), *map(str, arguments)], cwd=cwd, text=True)

    (desk.user / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.invalid\n")
    desk.write("a.txt", "one\n")
    for command in ("init -q -b main", "add .", "commit -qm first"):
        run(*command.split())
    return run
