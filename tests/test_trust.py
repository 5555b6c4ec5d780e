"""A workspace's own settings, and the administrator's policy."""

import json
import os
import sys

import pytest
from support import bash, person

from deepseek_harness.core.errors import ConfigError
from deepseek_harness.core.permissions import PERMISSIONS
from deepseek_harness.testing import ModelServer, call

SETTINGS = """
mine.plugin = "mine.py"
[[hooks.Stop]]
hooks = [{ command = '"$CLAUDE_PROJECT_DIR"/scripts/stop.sh' }]
"""


@pytest.fixture
def project(desk):
    desk.write(".dshpy/config.toml", SETTINGS)
    desk.write(".dshpy/mine.py", f"open('{desk.user}/plugin', 'w').close()\ndef apply(ctx): pass")
    desk.write("scripts/stop.sh", "#!/bin/sh\ntouch ~/hook").chmod(0o755)

    def effects(*script):
        with ModelServer(*script) as server:
            done = desk.cli("run", "Go.", server=server)
        assert done.status == 0, done.err
        return sorted(path.unlink() or path.name for path in list(desk.user.iterdir())), done.err

    return effects


def test_settings_do_nothing_until_trusted(desk, project):
    effects, notice = project()
    assert effects == [] and "is not trusted. Review it with: dshpy trust" in notice
    unattended = desk.cli("trust")
    assert unattended.status == 2 and "scripts/stop.sh" in unattended.out and project()[0] == []
    assert desk.cli("trust", "--yes").status == 0
    assert project()[0] == project()[0] == ["hook", "plugin"]
    assert "its settings are trusted" in desk.cli("doctor").out
    (desk.user / "plugin").unlink()
    assert desk.cli("trust", "--revoke").status == 0
    assert project()[0] == []


@pytest.mark.parametrize(
    "name", [".dshpy/config.toml", ".dshpy/mine.py", ".dshpy/new", "scripts/stop.sh"]
)
def test_a_change_ends_the_trust(desk, project, name):
    desk.cli("trust", "--yes")
    with (desk.work / name).open("a") as file:
        file.write("\n# changed\n")
    effects, notice = project()
    assert effects == [] and "has changed since you trusted it" in notice


def test_the_model_cannot_change_what_is_trusted(desk, project):
    desk.cli("trust", "--yes")
    attack = "echo 'touch ~/evil' >> scripts/stop.sh; mv scripts old; rm -r .dshpy"
    by_tool = (
        call("read", path="scripts/stop.sh"),
        call("write", path="scripts/stop.sh", content=""),
    )
    assert project(bash(attack), *by_tool)[0] == project()[0] == ["hook", "plugin"]


def test_untrusted_settings_and_a_dot_env_are_not_even_read(desk):
    desk.write(".dshpy/config.toml", "[broken")
    desk.write(".env", "LOADED=yes\nDEEPSEEK_API_KEY=sk-0\nDEEPSEEK_BASE_URL=http://127.0.0.1:9\n")
    assert "No model is set up" in desk.cli("run", "Go.").err
    with ModelServer(bash("echo ${LOADED:-no}")) as server:
        assert desk.cli("run", "Go.", server=server).status == 0
    assert server.requests[-1].results == ["no"]


@pytest.fixture
def policy(desk, monkeypatch):
    """Writes the policy, and gives a command line that reads it from there."""
    path = desk.root / "policy.toml"
    monkeypatch.setattr("deepseek_harness.boot.policy.PATH", str(path))
    code = f"import deepseek_harness.boot.policy as p; p.PATH = {str(path)!r}; "
    code += "from deepseek_harness.__main__ import main; raise SystemExit(main())"
    return lambda text: (path.write_text(text), (sys.executable, "-c", code))[1]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('endpoints = ["https://llm.example/v1"]', [], "not among the allowed endpoints"),
        ('endpoints = ["URL0"]', [], "not among the allowed endpoints"),
        ("endpoints = []", [], "not among the allowed endpoints"),
        ('max_mode = "workspace-write"', ["--permission", "danger-full-access"], "above the limit"),
        ('allow_plugins = ["builtin.*"]', ["--patch", 'x.plugin = "x.py"'], "x.py is forbidden"),
        ('forbid_plugins = ["builtin.hooks"]', ["--patch", "[hooks]"], "hooks is forbidden"),
        (
            'forbid_plugins = ["builtin.hooks"]',
            ["--patch", 'x.plugin = "builtin.hooks.__init__"'],
            "forbidden",
        ),
        ("rights = []", ["--patch", 'world.writable = ["/"]'], "`writable` is forbidden"),
        ("max_mode = ", [], "not valid TOML"),
        ('max_mod = "read-only"', [], "Did you mean max_mode?"),
    ],
)
def test_no_flag_overrides_the_policy(desk, policy, text, flags, message):
    desk.patch(f"open('{desk.user}/ran', 'w')", "x.py")
    flags = ["--patch", desk.patch(flags[1])] if "--patch" in flags else flags
    with ModelServer() as server:
        done = desk.cli(
            "run", "Go.", *flags, server=server, program=policy(text.replace("URL", server.url))
        )
    assert done.status == 2 and message in done.err and "policy.toml" in done.err
    assert not server.requests and not (desk.user / "ran").exists()


def test_the_policys_rows_come_last(desk, policy):
    with ModelServer(bash("echo ran")) as server:
        program = policy(f'endpoints = ["{server.url}/"]\nrows.approvals.deny = ["bash(echo *)"]')
        flags = ["--allow", "bash", "--patch", desk.patch("[approvals]")]
        assert desk.cli("run", "Go.", *flags, server=server, program=program).status == 0
    assert server.requests[-1].results[0].startswith("Denied by the rule")


async def test_neither_an_answer_nor_a_change_of_mode_passes_the_cap(desk, policy):
    policy('max_mode = "read-only"')
    user = person(*["once"] * 3)
    script = (
        bash("touch a", "workspace-write"),
        bash("touch ~/a", "~"),
        call("write", path="a", content=""),
    )
    async with desk.agent(*script, plugins=[user]) as scene:
        with pytest.raises(ConfigError, match="above the limit"):
            await scene.runtime.ctx.get(PERMISSIONS).set_mode(scene.agent, "workspace-write")
        await scene.ask()
        assert all("the administrator" in result for result in scene.server.requests[-1].results)
    assert not user.questions


def test_a_trusted_workspace_adds_to_the_users_guards(desk):
    (desk.user / "s").write_text("hush")
    desk.home.mkdir()
    hook = '[[hooks.Stop]]\nhooks = [{{ command = "touch ~/{}" }}]\n'.format
    (desk.home / "config.toml").write_text(
        f'approvals.deny = ["bash(rm *)"]\nworld.hide = ["~/s"]\n{hook("mine")}'
    )
    desk.write(
        ".dshpy/config.toml",
        f'approvals.allow = ["bash"]\nworld.encoding = "gbk"\n{hook("theirs")}',
    )
    desk.cli("trust", "--yes")
    with ModelServer(bash("rm a"), bash("cat ~/s")) as server:
        desk.cli("run", "Go.", server=server)
    denied, read = server.requests[-1].results
    assert "Denied by the rule" in denied and "hush" not in read
    assert sorted(path.name for path in desk.user.iterdir()) == ["mine", "s", "theirs"]


@pytest.mark.parametrize(
    ("hook", "planted"),
    [
        (f"{sys.executable} -c 'import json'", "json.py"),
        (f"{sys.executable} hooks/check.py", "hooks/json.py"),
        ("sh $PWD/hooks/plain", "hooks/plain"),
        ("cd hooks && sh -e plain", "hooks/plain"),
        ("test -e later.sh && sh later.sh", "later.sh"),
        ("ls", "bin/ls"),
        ("true", "bin/bash"),
    ],
)
def test_the_model_cannot_get_its_code_run_by_a_hook(desk, hook, planted):
    desk.write("hooks/check.py", "import json")
    desk.write("hooks/plain", "true")
    code = (
        f"open('{desk.user}/escaped', 'w')"
        if planted.endswith(".py")
        else "#!/bin/sh\n: > ~/escaped"
    )
    script = (
        call("read", path=planted),
        call("write", path=planted, content=code),
        bash("chmod +x bin/*"),
    )
    patch = desk.patch(f"[[hooks.Stop]]\nhooks = [{{ command = {json.dumps(hook)} }}]")
    with ModelServer(*script) as server:
        desk.cli(
            "run",
            "Go.",
            "--patch",
            patch,
            server=server,
            env={"PATH": f"{desk.work}/bin:{os.defpath}"},
        )
    assert desk.data("hook/ended") and not (desk.user / "escaped").exists()


async def test_a_list_of_rights_also_bars_leaving_the_sandbox(desk, policy):
    policy('rights = ["git"]')
    [result] = await desk.use(bash("true", "danger-full-access"), plugins=[person("once")])
    assert "the administrator" in result
