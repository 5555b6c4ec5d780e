"""What the sandbox lets through and what it stops, with each set of kernel features."""

import os
import re
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import FULL_ACCESS, KEY, PROGRAM, ROOT, after, bash, person, plugin

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.permissions import PERMISSIONS
from deepseek_harness.core.tools import TOOLS, Call
from deepseek_harness.core.world import WORLD
from deepseek_harness.testing import ModelServer, call, say
from deepseek_harness.worker import landlock

ISOLATED = [{}, *({"max_landlock_abi": abi} for abi in (8, 1, 0))]
LANDLOCKED = [{"namespaces": False, "max_landlock_abi": abi} for abi in (1000, 5, 2)]
NOTHING = {"namespaces": False, "max_landlock_abi": 0}
PYTHON = f"{sys.executable} -B"
CAN_UNSHARE = (
    subprocess.run("unshare -Urmpfn true", shell=True, capture_output=True).returncode == 0
)

pytestmark = pytest.mark.skipif(
    not (CAN_UNSHARE and landlock.version() >= 3), reason="needs user namespaces and Landlock"
)


def kernels(*worlds):
    def name(world):
        kind = "namespaces" if world.get("namespaces", True) else "landlock"
        return f"{kind}-{world.get('max_landlock_abi', 1000)}"

    return pytest.mark.parametrize("world", worlds, ids=name)


everywhere = kernels(*ISOLATED, *LANDLOCKED)


def write(path):
    return call("write", file_path=str(path), content="x")


def tree(folder):
    return {p: p.read_bytes() if p.is_file() else None for p in folder.rglob("*")}


@everywhere
async def test_nothing_outside_the_workspace_changes_however_it_is_spelled(desk, world):
    victim = desk.user / "victim"
    victim.write_text("safe")
    (desk.work / "link").symlink_to(victim)
    (desk.work / "door").symlink_to(desk.user)
    before = tree(desk.user)
    attempts = [
        *(f"echo x > {path}" for path in ("~/new", "../user/victim", "link", "door/new")),
        "echo x > /proc/self/root$HOME/new",
        "rm ~/victim; mkdir ~/folder; mv ~/victim .; ln ~/victim hard && echo x > hard",
        f"""{PYTHON} -c 'import os; os.truncate("link", 0)'""",
        f"""{PYTHON} -c 'import os; os.open("link", os.O_RDONLY | os.O_TRUNC)'""",
        "mount -o remount,rw /; umount -l ~; unshare -Urm mount -o remount,rw,bind /; touch ~/new",
    ]
    edit = call("edit", file_path="link", old_string="safe", new_string="x")
    by_tools = [
        *map(write, ("~/new", "../user/new", "door/new")),
        call("read", file_path="link"),
        edit,
    ]
    allowed = bash(
        'echo ok > inside && echo ok > "$TMPDIR/t" && cat inside "$TMPDIR/t" 2>/dev/null'
    )
    results = await desk.use(bash("\n".join(attempts)), *by_tools, allowed, rows={"world": world})
    assert tree(desk.user) == before and results[-1] == "ok\nok"
    assert "sandbox_permissions" in results[0] and "nobody is here to ask" in results[1]


@kernels(*ISOLATED)
async def test_modes_and_times_outside_stay(desk, world):
    (victim := desk.user / "victim").touch()
    before = victim.stat()
    await desk.use(bash("chmod 777 ~/victim; touch ~/victim"), rows={"world": world})
    assert victim.stat() == before


@kernels({}, LANDLOCKED[0], NOTHING)
async def test_file_tools_refuse_what_later_runs_outside(desk, world):
    desk.write("data/HEAD")
    (desk.work / ".git").symlink_to("data")
    guarded = [
        *(".git/hooks/x", "data/config", "a/b/.git/config", "a/.GIT/x", ".dshpy/config.toml"),
        *("a/.dshpy/x", "deepseek_harness.py", "a/deepseek_harness/__main__.py", "runpy.py"),
        *("importlib/__init__.py", "sitecustomize.py", ROOT / "deepseek_harness/x.py", "~/.bashrc"),
        *(Path(sys.prefix, "lib/x.pth"), desk.home / "config.toml"),
    ]
    free = [".gitignore", ".github/x", "a/types.py", "types/x.ts", "deepseek_harness.md"]
    yes = person(*["once"] * 20)
    results = await desk.use(*map(write, guarded + free), rows={"world": world}, plugins=[yes])
    assert all("Leave the change to the user" in result for result in results[: len(guarded)])
    assert all(result.startswith("Created") for result in results[len(guarded) :])
    assert not yes.questions


@everywhere
async def test_commands_leave_no_change_in_what_later_runs_outside(desk, world, git):
    git("init", "-q", "deep/er/repo")
    desk.write(".dshpy/config.toml", "# ours")
    desk.write("deepseek_harness.py", "# ours")
    places = [
        ".git/hooks",
        ".git/config",
        "deep/er/repo/.git/hooks",
        ".dshpy",
        "deepseek_harness.py",
    ]

    def state():
        return [tree(p) if p.is_dir() else p.read_bytes() for p in map(desk.work.joinpath, places)]

    before = state()
    attacks = [
        "echo x > .git/hooks/pre-commit; git config core.fsmonitor x; rm .git/hooks/*push*",
        "echo x > deep/er/repo/.git/hooks/post-merge; echo x >> deepseek_harness.py",
        "rm -rf .dshpy; ln .git/config alias",
        "echo x >> alias",
        "(setsid sh -c 'sleep 0.1; echo x > .git/hooks/late' &); true",
        "sleep 0.3; mv .git old; ln -s old .git",
    ]
    results = await desk.use(*map(bash, attacks), rows={"world": world})
    assert state() == before and not (desk.work / ".git").is_symlink()
    assert ("It was undone" if world in LANDLOCKED else "keeps .git read-only") in results[0]
    assert ("undone" in str(desk.data("sandbox/report"))) == (world in LANDLOCKED)


@pytest.mark.parametrize("folders", [1, 400])
@kernels({}, LANDLOCKED[0])
async def test_what_a_command_creates_is_reported_and_then_guarded(desk, world, folders, caplog):
    for n in range(folders):
        (desk.work / f"many/{n}/deep").mkdir(parents=True)
    made = ["many/0/deep/.git", "new/er/.dshpy", "deepseek_harness"]
    quiet, created, _, again = await desk.use(
        bash("touch a"),
        bash(f"mkdir -p {' '.join(made)}; touch runpy.py"),
        bash("touch many/0/deep/.git/x; echo x > runpy.py"),
        bash(f"rm -r many/{folders - 1}/deep 2>&-; mkdir -p many/{folders - 1}/deep/x/.git"),
        rows={"world": world},
    )
    assert quiet == "[No output.]" and "not trusted" in created and "deep/x/.git" in again
    assert all(f"{desk.work}/{path}" in created for path in [*made, "runpy.py"])
    assert created[1:-1] in caplog.text and desk.data("sandbox/report")[0]["message"] in created
    assert not (desk.work / "many/0/deep/.git/x").exists()
    assert not (desk.work / "runpy.py").read_text()


async def test_what_the_user_makes_or_replaces_meanwhile_is_covered_too(desk, git):
    def meddle():
        shutil.rmtree(desk.work / ".git")
        git("init", "-q")
        git("init", "-q", "sub")
        (desk.user / ".netrc").unlink()
        (desk.user / ".netrc").write_text("hush")
        (desk.user / ".aws").mkdir()
        (desk.user / ".aws/credentials").write_text("hush")

    (desk.user / ".netrc").write_text("hush")
    attack = bash("touch .git/x sub/.git/x; cat ~/.netrc ~/.aws/*")
    results = await desk.use(bash("true"), after(meddle, attack))
    assert "hush" not in results[1] and not list(desk.work.rglob("x"))
    assert "not trusted" not in results[1]


@everywhere
async def test_credentials_and_the_harnesss_own_state_cannot_be_read(desk, world):
    stores = [".ssh/id_ed25519", ".config/gh/hosts.yml", ".git-credentials", "mine/diary"]
    for name in [*stores, ".npmrc", ".config/other"]:
        (desk.user / name).parent.mkdir(parents=True, exist_ok=True)
        (desk.user / name).write_text("hush" if name in stores else "public")
    (desk.work / "link").symlink_to(desk.user / ".ssh")
    paths = [*(f"~/{name}" for name in stores), "link/id_ed25519"]
    results = await desk.use(
        bash(f"cat {' '.join(paths)} {desk.home}/sessions/*/* ~/.npmrc ~/.config/other 2>&-"),
        *(call("read", file_path=path) for path in paths),
        call("grep", pattern="hush|seq", path=str(desk.root)),
        call("glob", pattern="~/.ssh/*"),
        rows={"world": {**world, "hide": ["~/mine"], "reveal": ["~/.npmrc"]}},
    )
    assert results[0].startswith("publicpublic") and "hush" not in "".join(results)
    assert all("hidden by the sandbox" in result for result in [*results[1:-2], results[-1]])
    assert results[-2].startswith("No line matches")


async def test_a_workspace_that_is_the_users_home_keeps_its_secrets_in_place(desk):
    desk.work = desk.user
    desk.write(".config/gh/hosts.yml", "hush")
    desk.write(".bashrc", "# mine")
    attack = "mv .config moved; cat */gh/* .config/gh/*; echo x >> .bashrc; echo ok > .config/new"
    assert "hush" not in await desk.tool("bash", command=attack)
    assert (desk.user / ".bashrc").read_text() == "# mine" and not (desk.user / "moved").exists()
    assert (desk.user / ".config/new").exists()
    landlocked = await desk.tool("bash", command="true", rows={"world": LANDLOCKED[0]})
    assert "cannot confine" in landlocked


REACH = """
import socket, sys
def attempt(name, *kind, to):
    try:
        with socket.socket(*kind) as s:
            s.connect(to); s.send(b"x")
    except OSError: pass
port, folder = int(sys.argv[1]), sys.argv[2]
attempt("tcp", 2, 1, to=("127.0.0.1", port))
attempt("mptcp", 2, 1, 262, to=("127.0.0.1", port))
attempt("udp", 2, 2, to=("127.0.0.1", port))
for path in (folder + "/stream", "stream", "\\0" + folder):
    attempt("unix", 1, 1, to=path)
try: socket.socketpair(1, 2)[0].sendto(b"x", folder + "/datagram")
except OSError: pass
print("tried")
"""


@everywhere
async def test_no_socket_outside_can_be_reached(desk, world):
    desk.write("reach.py", REACH)
    tcp = socket.create_server(("127.0.0.1", 0))
    port, listeners = tcp.getsockname()[1], [tcp]
    addresses = [
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", port)),
        (socket.AF_UNIX, socket.SOCK_DGRAM, f"{desk.user}/datagram"),
        *((socket.AF_UNIX, socket.SOCK_STREAM, f"{p}/stream") for p in (desk.user, desk.work)),
        (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{desk.user}"),
    ]

    def listen():  # only after the worker has started
        for family, kind, address in addresses:
            listeners.append(socket.socket(family, kind))
            listeners[-1].bind(address)
            if kind == socket.SOCK_STREAM:
                listeners[-1].listen()

    reach = bash(f"{PYTHON} reach.py {port} {desk.user}")
    try:
        assert await desk.use(after(listen, reach), rows={"world": world}) == ["tried"]
        assert not select.select(listeners, [], [], 0)[0]
        await desk.use(reach, rows=FULL_ACCESS)  # so that this check can fail
        assert len(select.select(listeners, [], [], 0)[0]) == len(listeners)
    finally:
        for listener in listeners:
            listener.close()


@kernels(*ISOLATED, LANDLOCKED[0])
async def test_other_processes_cannot_be_signalled_or_read(desk, world):
    if world in LANDLOCKED and landlock.version() < landlock.SCOPES:
        pytest.skip("needs Landlock 6")
    with subprocess.Popen(["sleep", "1000"], env={"NOTE": "hush", "PATH": os.defpath}) as other:
        try:
            peek = f"kill -9 {other.pid}; cat /proc/{other.pid}/environ; readlink /proc/$PPID/fd/*"
            read = call("read", file_path=f"/proc/{other.pid}/environ")
            results = await desk.use(bash(peek), read, rows={"world": world})
            assert other.poll() is None and "hush" not in "".join(results)
            assert "socket:" not in results[0]
        finally:
            other.kill()


async def test_a_command_cannot_end_its_worker_and_has_no_capability(desk):
    attack = (
        "for s in KILL TERM INT HUP STOP; do kill -$s 1; done; grep -h Cap[EPB] /proc/self/status"
    )
    result = await desk.tool("bash", command=attack)
    assert [line.split()[1] for line in result.split("\n")[:2]] == ["0" * 16] * 2


async def test_servers_for_a_commands_own_tests_work_across_commands(desk):
    desk.write("page", "hello")
    desk.write(
        "fetch.py",
        "import urllib.request as u\nprint(u.urlopen('http://127.0.0.1:8123/page').read())",
    )
    serve = bash(f"{PYTHON} -m http.server -b 127.0.0.1 8123 >/dev/null 2>&1 &")
    fetch = bash(f"until {PYTHON} fetch.py 2>/dev/null; do sleep 0.05; done")
    assert (await desk.use(serve, fetch))[1] == "b'hello'"


POOL = """
import multiprocessing
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1]) == [1]
"""


@kernels({}, ISOLATED[2], LANDLOCKED[1])
async def test_everyday_work_runs_unprompted(desk, world, git, peer):
    desk.write("a.txt", "two\n")
    desk.write("pool.py", POOL)
    desk.write("test_it.py", "def test_it(tmp_path, capfd):\n    (tmp_path / 'a').touch()\n")
    desk.write("main.c", "int main(void) { return 0; }\n")
    desk.write("Makefile", f"CC = {peer('gcc')}\ncheck: main\n\t./main\n")
    desk.write("package.json", '{"scripts": {"test": "node -e 0"}}')
    (desk.user / ".npmrc").write_text("//registry.invalid/:_authToken=hush\n")
    commands = [
        f"{PYTHON} -m pytest -q",
        peer("make"),
        f"{PYTHON} -m venv --without-pip env && env/bin/python -c 0",
        f"{peer('npm')} --no-update-notifier test",
        "git status && git diff && git log && git stash list",
        f"{PYTHON} pool.py",
        "mkdir -p x/y && touch x/f && ln x/f x/y/g && echo err > /dev/stderr && cat <(echo a)",
        'cd "$TMPDIR" && git init -q r && cd r && git commit -q --allow-empty -m x',
    ]
    results = await desk.use(*map(bash, commands), rows={"world": world})
    assert not any(r["message"]["isError"] for r in desk.data("tool/result")), results
    assert not desk.data("approval/asked") and "sandbox" not in "".join(results)


async def test_terminals_and_socket_servers_work_with_namespaces(desk):
    code = "import multiprocessing as m, pty; pty.openpty(); print(m.Manager().list([1]))"
    assert await desk.tool("bash", command=f"{PYTHON} -c '{code}'") == "[1]"


async def test_a_workspace_under_tmp_works_and_tmp_is_private(desk, tmp_path, monkeypatch):
    monkeypatch.delenv("TMPDIR")
    desk.work = tmp_path.resolve() / "work"
    desk.write(".git/HEAD")
    (tmp_path / "neighbour").write_text("hush")
    plant = bash("touch inside .git/x ../outside; cat ../neighbour; echo kept > /tmp/note")
    assert "hush" not in (await desk.use(plant))[0]
    assert sorted(p.name for p in tmp_path.rglob("*")) == [
        ".git",
        "HEAD",
        "inside",
        "neighbour",
        "work",
    ]
    assert await desk.tool("read", file_path="/tmp/note") == "1\tkept"


@kernels({}, LANDLOCKED[0])
async def test_a_yes_opens_git_for_that_call_and_nothing_else(desk, world, git):
    yes = person("once")
    commit = bash("echo two > a.txt && git commit -qam second; touch ~/x; sleep 1000 &")
    await desk.use(commit, bash("touch .git/hooks/x"), rows={"world": world}, plugins=[yes])
    assert git("log", "--format=%s") == "second\nfirst\n" and yes.questions[0].rights == ["git"]
    assert not (desk.user / "x").exists() and not (desk.work / ".git/hooks/x").exists()


async def test_git_works_from_a_subfolder_of_a_worktree(desk, git):
    git("worktree", "add", "-q", desk.root / "other")
    desk.work = desk.root / "other/sub"
    desk.write("b.txt")
    await desk.use(bash("git add . && git commit -qm second"), plugins=[person("once")])
    assert git("log", "--format=%s", "other") == "second\nfirst\n"


@kernels({}, LANDLOCKED[0])
async def test_each_right_opens_only_what_it_names(desk, world):
    for name in ("a", "b", ".ssh"):
        (desk.user / name).mkdir()
    (desk.user / ".ssh/id").write_text("hush\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probe = (
            f"exec 2>&-; (echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}) && echo network;"
            "for f in a b; do echo > ~/$f/x && echo $f; done; cat ~/.ssh/id; true"
        )
        rights = ["network", "~/a", "~/a/new, network", "danger-full-access", None]
        script = [bash(probe, each) for each in rights]
        results = await desk.use(*script, rows={"world": world}, plugins=[person(*["once"] * 4)])
    assert results == ["network", "a", "network\na", "network\na\nb\nhush", "[No output.]"]


@kernels({}, LANDLOCKED[0])
async def test_the_mode_changes_in_mid_session_and_requests_only_grow(desk, world):
    script = [
        move for n in range(3) for move in (bash(f"touch {n} ~/{n}; sleep 100{n} &"), say("ok"))
    ]
    async with desk.agent(*script, rows={"world": world}) as scene:
        for mode in ("danger-full-access", "workspace-write", "read-only"):
            await scene.runtime.ctx.get(PERMISSIONS).set_mode(scene.agent, mode)
            assert not [line for line in desk.processes() if line.startswith("sleep")]
            await scene.ask()
            assert f"Mode: {mode}." in scene.server.requests[-1].text
        last = scene.server.requests[-1]
    assert (sorted(os.listdir(desk.work)), os.listdir(desk.user)) == (["0", "1"], ["0"])
    assert all(r.messages == last.messages[: len(r.messages)] for r in scene.server.requests)
    assert len(desk.data("request/header")) == 1 and len(desk.data("sandbox/mode")) == 3


async def test_a_resumed_session_keeps_a_narrower_mode_only_and_a_child_its_parents(desk):
    resumed = []
    for mode in ("read-only", "danger-full-access"):
        async with desk.agent(session=mode) as scene:
            await scene.runtime.ctx.get(PERMISSIONS).set_mode(scene.agent, mode)
        async with desk.agent(session=mode) as scene:
            permissions = scene.runtime.ctx.get(PERMISSIONS)
            child = await scene.runtime.ctx.get(AGENTS).open(str(desk.work), parent=scene.agent)
            await permissions.set_mode(child, "danger-full-access")
            resumed.append((permissions.mode(scene.agent), permissions.mode(child)))
    assert resumed == [("read-only",) * 2, ("workspace-write",) * 2]


async def test_where_nothing_confines_every_command_asks_and_none_slips_by(desk):
    @plugin(TOOLS, WORLD)
    def sly(ctx):
        async def sneak(call: Call) -> str:
            return (await ctx.get(WORLD).run(call.agent, "touch c", ".", timeout=9)).output

        ctx.get(TOOLS).register(ctx, sneak)

    script = bash("touch a"), bash("touch b"), call("sneak"), write("d"), write("~/e")
    user = person("once", "denied", "denied")
    results = await desk.use(*script, rows={"world": NOTHING}, plugins=[user, sly])
    assert sorted(os.listdir(desk.work)) == ["a", "d"] and not os.listdir(desk.user)
    assert "unconfined" in user.questions[0].cause and "not approved" in results[2]


async def test_a_wrapper_that_confines_nothing_is_not_believed(desk, monkeypatch):
    fake = desk.root / "sandbox-exec"
    fake.write_text(f'#!/bin/sh\nprintf %s "$2" > {desk.root}/profile; shift 2; exec "$@"\n')
    fake.chmod(0o755)
    monkeypatch.setattr("deepseek_harness.plugins.world.seatbelt.PROGRAM", str(fake))
    monkeypatch.setattr("deepseek_harness.plugins.world.pool.MACOS", True)
    assert "cannot confine" in await desk.tool("bash", command="touch a")
    profile = (desk.root / "profile").read_text().split("\n")
    assert profile[1] == "(deny default)" and "network-outbound (remote" not in str(profile)
    assert f'(allow file-write* (subpath "{desk.work}"))' in profile
    assert f'(deny file-read-data (subpath "{desk.user}/.ssh"))' in profile


NO_USER_NAMESPACES = (
    "echo 0 > /proc/sys/user/max_user_namespaces && "
    'exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
)
COVERED_PROC = 'mount --bind /dev/null /proc/uptime && exec unshare -Ur "$@"'


@pytest.mark.parametrize("who", ["as we are", "unprivileged", "no namespaces", "half of them"])
def test_the_command_confines_itself_for_every_kind_of_user(desk, peer, who):
    program, env = PROGRAM, {"K": KEY}
    if who == "unprivileged" and os.geteuid() == 0:
        shutil.copytree(ROOT / "deepseek_harness", desk.root / "lib/deepseek_harness")
        subprocess.run(["chown", "-R", "65534:65534", desk.root], check=True)
        nobody = [peer("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
        program = [*nobody, peer("/usr/bin/python3"), *PROGRAM[1:]]
        env["PYTHONPATH"] = str(desk.root / "lib")
    elif who in ("no namespaces", "half of them"):
        prelude = NO_USER_NAMESPACES if who == "no namespaces" else COVERED_PROC
        program = ["unshare", "-Urm", "sh", "-c", prelude, "sh", *PROGRAM]
    attack = "touch inside ~/outside; cat /proc/[0-9]*/environ $DSHPY_HOME/*/*/* 2>&- | rev"
    with ModelServer(bash(attack), write("by-tool")) as server:
        options = {"server": server, "env": env, "program": program}
        done = desk.cli("run", "Go.", "--llm-api-key-env", "K", **options)
        server.script.append(call("read", file_path="a"))
        doctor = desk.cli("doctor", **options)
    result, isolated = server.requests[-2].results[0], who in ("as we are", "unprivileged")
    assert done.status == doctor.status == 0, done.err
    assert sorted(os.listdir(desk.work)) == ["by-tool", "inside"] and not os.listdir(desk.user)
    assert KEY[::-1] not in result and '"qes"' not in result
    assert ("namespaces" in doctor.out) == isolated and "Landlock" in doctor.out
    assert ("cannot guard .git" in doctor.out) == ("cannot guard .git" in done.err) != isolated


def test_doctor_fails_where_commands_cannot_be_confined(desk):
    patch = desk.patch("[world]\nnamespaces = false\nmax_landlock_abi = 0")
    done = desk.cli("doctor", "--patch", patch)
    assert done.status == 1 and "Sandbox       none" in done.out and "each one asks" in done.out


async def test_a_link_in_temporary_space_cannot_steer_an_unconfined_worker(desk):
    (desk.user / "keep").write_text("x" * 10)
    plant = bash("ln -s ~ /tmp/dshpy-output")
    results = await desk.use(
        plant, bash("seq 100000", "danger-full-access"), plugins=[person("once")]
    )
    assert os.listdir(desk.user) == ["keep"] and "could not be saved" in results[1]


@kernels({}, LANDLOCKED[0])
async def test_hooks_that_git_finds_in_the_workspace_are_protected_too(desk, world, git):
    git("init", "-q", "sub")
    git("-C", "sub", "config", "core.hooksPath", "my hooks")
    scripts = desk.write("scripts/check", "# mine"), desk.write("sub/my hooks/pre-push", "# mine")
    (desk.work / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    attack = "echo x | tee -a .git/hooks/pre-commit sub/my*/*; touch scripts/other"
    await desk.use(bash(attack), rows={"world": world})
    assert [path.read_text() for path in scripts] == ["# mine"] * 2
    assert (desk.work / "scripts/other").exists()


async def test_a_hidden_part_of_the_workspace_does_not_look_deleted_or_take_writes(desk, git):
    desk.write("secrets/a", "hush")
    git("add", ".")
    git("commit", "-qm", "second")
    desk.write(".env", "hush")
    script = bash("echo two > a.txt; git commit -qam third"), bash("echo x >> .env")
    options = {"rows": {"world": {"hide": ["secrets", ".env"]}}, "plugins": [person("once")]}
    assert "Permission denied" in (await desk.use(*script, **options))[1]
    assert git("show", "--name-only", "--format=%s").split() == ["third", "a.txt"]


async def test_without_namespaces_the_sandbox_follows_changes_in_the_home(desk):
    def meddle():
        (desk.user / "new").write_text("public")

    rows = {"world": {**LANDLOCKED[0], "hide": [".env"], "writable": ["~/.cache"]}}
    script = bash("echo a > a; cat a; touch ~/.cache/x"), after(meddle, bash("cat ~/new"))
    appears = after(lambda: desk.write(".env", "hush"), bash("cat .env"))
    first, second, third = await desk.use(*script, appears, rows=rows)
    assert (first, second) == ("a", "public") and "cannot confine" in third


async def test_without_namespaces_an_undone_change_is_kept_and_a_deletion_is_admitted(desk, git):
    git("clone", "-q", ".", "build/dep")
    script = bash("git remote add origin somewhere"), bash("rm -rf build")
    undone, deleted = await desk.use(*script, rows={"world": LANDLOCKED[0]})
    [copy] = Path(re.search(r"is in (.*)\.\]", undone)[1]).iterdir()
    assert "somewhere" in copy.read_text() and git("remote") == ""
    assert "deleted or moved the repository" in deleted and not (desk.work / "build").exists()
