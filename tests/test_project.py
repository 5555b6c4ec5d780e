"""The package's shape, and the ways in which it is installed and started."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib.util import resolve_name

import pytest
from support import ROOT

from deepseek_harness.core.world import SPARE_WORKERS
from deepseek_harness.testing import ModelServer, call, calls
from deepseek_harness.worker import launch

PACKAGE = ROOT / "deepseek_harness"
SOURCES = sorted(PACKAGE.rglob("*.py"))
STANDALONE = {"kernel", "wire", "schema", "worker"}
FOUNDATION = STANDALONE | {"core", "__version__"}
ENTRY_POINTS = {("frontends", "cli"), ("testing",)}


def imports(path):
    """(is relative, dotted name) for each name that a file imports."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((False, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.level > 0, f"{module}.{alias.name}") for alias in node.names)


def test_the_package_imports_only_the_standard_library_and_itself_relatively():
    outside = {name.split(".")[0] for path in SOURCES for own, name in imports(path) if not own}
    assert "asyncio" in outside
    assert outside <= sys.stdlib_module_names


def test_imports_follow_the_layers():
    wrong = []
    for path in SOURCES:
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        folder = parts[:2] if parts[0] in ("plugins", "frontends") else parts[:1]
        allowed = set() if parts[0] in STANDALONE else set(FOUNDATION)
        allowed |= {"boot"} if folder in ENTRY_POINTS else set()
        allowed |= {"frontends"} if parts == ("__main__",) else set()
        for own, name in imports(path):
            target = tuple(name.split(".")[1:])
            if own and target[: len(folder)] != folder and target[0] not in allowed:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


def test_the_worker_is_sent_all_its_modules_and_uses_no_asyncio():
    files = [path for path in SOURCES if path.parent.name == "worker"]
    assert {path.stem for path in files} - {"__init__", "launch"} == set(launch.MODULES)
    assert not [name for path in files for _, name in imports(path) if name.startswith("asyncio")]


async def test_the_worker_runs_on_python_3_9(desk, peer):
    desk.write("a.txt", "one\n")
    desk.write(".gitignore", "*.log\n")
    script = [
        calls(("read", {"file_path": "a.txt"}), ("glob", {"pattern": "*.txt"})),
        call("edit", file_path="a.txt", old_string="one", new_string="two"),
        call("grep", pattern=r"t\wo|three"),
        call("bash", command="seq 100000 | tail -c 60000; cat a.txt"),
    ]
    async with desk.agent(*script) as scene:
        spares = [launch.Launched(peer("python3.9"))]
        scene.runtime.ctx.provide(SPARE_WORKERS, spares)
        await scene.ask()
        read, found, _, matched, output = scene.server.requests[-1].results
    assert not spares
    assert (read, found, matched) == ("1\tone", "a.txt", "a.txt:1:two")
    assert "left out" in output and output.endswith("100000\ntwo")


def demo_works(command, cwd, **env):
    environment = {"PATH": os.environ["PATH"], **env}
    done = subprocess.run([*command, "demo"], cwd=cwd, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return b"Both tests pass" in done.stdout and b"scripted model" in done.stderr


def test_the_wheel_built_from_the_sdist_runs_in_an_empty_venv(tmp_path):
    def build(kind, source):
        code = f"import flit_core.buildapi as b; print(b.build_{kind}({str(tmp_path)!r}))"
        name = subprocess.check_output([sys.executable, "-c", code], cwd=source, text=True)
        return tmp_path / name.strip()

    with tarfile.open(sdist := build("sdist", ROOT)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    wheel = build("wheel", tmp_path / sdist.name.removesuffix(".tar.gz"))
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        [metadata] = [name for name in archive.namelist() if name.endswith("METADATA")]
        assert b"Requires-Dist" not in archive.read(metadata)
        assert "deepseek_harness/py.typed" in archive.namelist()

    venv.create(tmp_path / "empty", symlinks=True)
    scripts = tmp_path / "empty/bin"
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    subprocess.run([*pip, "install", "-q", "--no-index", wheel], check=True, cwd=tmp_path)
    assert demo_works([scripts / "dshpy"], tmp_path)
    assert demo_works([scripts / "deepseek-harness-python"], tmp_path)
    assert demo_works([scripts / "python", "-P", "-m", "deepseek_harness"], tmp_path)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_vendored_copy_works_under_another_name(tmp_path, zipped):
    shutil.copytree(PACKAGE, tmp_path / "lib/app/harness", ignore=shutil.ignore_patterns("*.pyc"))
    (tmp_path / "lib/app/__init__.py").touch()
    path = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "lib") if zipped else "lib"
    command = [sys.executable, "-S", "-m", "app.harness"]
    assert demo_works(command, tmp_path, PYTHONPATH=str(tmp_path / path))


@pytest.mark.parametrize("pythonpath", [str(ROOT), f"{ROOT}:"])
def test_nothing_is_imported_from_the_current_folder(desk, pythonpath):
    probe = [sys.executable, "-c", "import runpy, sys; print(*sys.modules)"]
    before_our_first_line = subprocess.check_output(probe, text=True).split()
    for name in sys.stdlib_module_names - set(before_our_first_line):
        desk.write(f"{name}.py", f"open('imported-{name}', 'w')")
    with ModelServer(call("grep", pattern="no such text"), call("bash", command="true")) as server:
        done = desk.cli("run", "Go.", server=server, env={"PYTHONPATH": pythonpath})
    assert (done.status, done.out) == (0, "done\n"), done.err
    assert not list(desk.work.glob("imported-*"))


def test_importing_has_no_side_effect(desk):
    code = (
        "import deepseek_harness as d, gc, importlib, logging, pkgutil, sys, threading\n"
        "path = sys.path[:]\n"
        "for m in pkgutil.walk_packages(d.__path__, 'deepseek_harness.'):\n"
        "    importlib.import_module(m.name)\n"
        "assert sys.path == path and gc.isenabled() and threading.active_count() == 1\n"
        "assert not logging.root.handlers and 'deepseek_harness.worker.main' in sys.modules\n"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not desk.home.exists()


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(p, link) for p in pages for link in re.findall(r"\]\((?!http)(.*?)\)", p.read_text())]
    assert len(links) > 10
    for page, link in links:
        name, _, anchor = link.partition("#")
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (name or page.name)).read_text())
        assert anchor in [
            "",
            *(re.sub("['`]", "", h).lower().replace(" ", "-") for h in headings),
        ], link


async def test_the_plugin_in_the_docs_works(desk):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]
    desk.write("a", "1\n2\n")
    rows = {"count-lines": {"plugin": desk.patch(source, "count_lines.py")}}
    assert await desk.tool("count_lines", path="a", rows=rows) == "2"


def test_the_tests_that_the_docs_name_exist():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    tests = "".join(path.read_text() for path in ROOT.glob("tests/test_*.py"))
    named = re.findall(r"`(test_\w+)`", pages)
    assert named and not [name for name in named if f"def {name}(" not in tests]
