"""Splitting commands, and matching rules against their parts."""

import random
import subprocess

import pytest
from support import bash, person

from deepseek_harness.plugins.policy.commands import invocations
from deepseek_harness.plugins.policy.rules import Rule
from deepseek_harness.plugins.policy.shell import Unparsable, split
from deepseek_harness.testing import call, calls


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("a 1 && b|c ; d & e\nf || g |& h", "a 1,b,c,d,e,f,g,h"),
        ("""a 'x;y' "p&&\\"q" r\\;s # t; u""", 'a x;y p&&"q r;s'),
        ('a "$(b 1)" `c` <(d) > >(e)', "b 1,c,d,e,a   "),
        ("if a; then b; else { c; }; fi; (d); ! time e", "a,b,c,d,e"),
        ("X=$(a) b 2>&1 </dev/null", "a,b"),
        ("a <<'END' | b\nc $(d)\nEND\ne", "a,b,e"),
        ("a \\\n 1 x#y", "a 1 x#y"),
    ],
)
def test_a_command_is_split_into_what_it_runs(command, parts):
    assert ",".join(" ".join(word.text for word in part.words) for part in split(command)) == parts


def test_whatever_bash_runs_is_found_or_the_command_is_refused(tmp_path):
    """No program exists here, so bash names each one that it tries to run."""
    draw, compared = random.Random(8), 0
    atoms = [*"aabbcc  ", " ", ";", "&&", "|", "\n", "'", '"', "\\", "$(", "(", ")", "`", "#", "$x"]
    atoms += [
        "x=",
        " <<E\n",
        "\nE\n",
        " <<<",
        "${x:-",
        "}",
        "{ ",
        "; }",
        "<(",
        "eval ",
        "!",
        "$",
        "$'",
    ]
    prelude = (
        'PATH=/none; command_not_found_handle() { printf "%s\\0" "$1" >&9; }; exec 9>&1 >&- 2>&-; '
    )
    for _ in range(1500):
        command = "".join(draw.choices(atoms, k=draw.randint(2, 9)))
        try:
            found = {words[0].text for words in invocations(split(command))}
        except Unparsable:
            continue
        argv = ["bash", "-c", f'{prelude}eval "$0"; wait', command]
        ran = subprocess.run(argv, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
        names = set(ran.stdout.decode().split("\0")[:-1])
        assert names - {"!", "{", "}"} <= found, command
        compared += bool(names)
    assert compared > 100


async def outcome(desk, command, rights=None, **rules):
    """`ran`, `asked` or `denied`."""
    user = person("denied")
    [result] = await desk.use(bash(command, rights), rows={"approvals": rules}, plugins=[user])
    return "asked" if user.questions else "denied" if result.startswith("Denied") else "ran"


async def test_deny_finds_a_command_wherever_it_stands(desk):
    hidden = [
        "git push",
        "true && git push origin main",
        "echo $(git push)",
        "echo `git 'pu'sh`",
        "A=1 /usr/bin/git -C . push",
        "echo | xargs git push",
        "timeout 5 env A=1 git push",
        "bash -lc 'true; git push'",
        "eval git push",
        "for a in 1; do git push; done",
        "case a in a) git push;; esac",
    ]
    unsure = ["git $A", "$A push", "echo a | sh", 'bash -c "$A"', "f() { true; }", "git pu{s,}h"]
    harmless = ["echo git push", "git log --grep push", "echo 'a; git push'", "ls $HOME *"]
    harmless += [
        'find "$PWD" -name "*.txt"',
        'timeout 5 wc -l "$f"',
        "env A=$HOME true",
        "bash --version",
    ]
    harmless += ['git -C "$PWD" status', "command -v git push"]
    hidden += [
        "find . -maxdepth 0 -exec git push ;",
        "timeout -s KILL 5 git push",
        "xargs -0 git push",
    ]
    user = person(*["denied"] * 20)
    script = calls(*(("bash", {"command": each}) for each in hidden + unsure + harmless))
    rules = {"deny": ["bash(git push:*)"], "allow": ["bash with danger-full-access"]}
    results = await desk.use(script, rows={"approvals": rules}, plugins=[user])
    assert all("Denied by the rule bash(git push:*)" in r for r in results[: len(hidden)]), results
    assert [question.subject for question in user.questions] == unsure
    assert len(desk.data("approval/asked")) == len(unsure)


@pytest.mark.parametrize(
    ("command", "rights", "expected"),
    [
        ("echo a b", "network", "ran"),
        ("echo $HOME && echo 2>/dev/null", "network", "ran"),
        ("true", "network", "ran"),
        ("true 1", "network", "asked"),
        ("echo a; ls", "network", "asked"),
        ("echo $(ls)", "network", "asked"),
        ("echo a > file", "network", "asked"),
        ("LD_PRELOAD=x echo a", "network", "asked"),
        ("./echo a", "network", "asked"),
        ("echo $((1))", "network", "asked"),
        ("echo a", "danger-full-access", "asked"),
        ("echo a", "network, git", "asked"),
        ("pwd", "network", "asked"),
        ("ls", "workspace-write", "ran"),
        ("ls", "./sub", "ran"),
        ("echo $((1))", None, "ran"),
    ],
)
async def test_allow_must_cover_every_part_and_every_right(desk, command, rights, expected):
    allow = ["bash(echo *) with network", "Bash(true) with network", "bash(pwd)"]
    assert await outcome(desk, command, rights, allow=allow) == expected


async def test_ask_wins_over_allow_and_holds_inside_the_sandbox(desk):
    rules = {"ask": ["bash(rm *)"], "allow": ["bash"]}
    assert await outcome(desk, "ls; rm -f a", **rules) == "asked"
    assert await outcome(desk, "ls", **rules) == "ran"


async def test_rules_on_files_hold_for_every_tool_and_spelling(desk):
    desk.write("sub/.env", "hush")
    desk.write("private/a", "hush")
    desk.write("open", "hush")
    (desk.work / "link").symlink_to("sub/.env")
    rules = {"deny": ["read(.env)", "read(./private)", "edit(*.lock)", "glob"]}
    *denied, found = await desk.use(
        *(call("read", file_path=path) for path in ("sub/.env", "link", "sub/../private/a")),
        call("grep", pattern="hush", path="private"),
        call("write", file_path="deep/a.lock", content=""),
        call("glob", pattern="*"),
        call("grep", pattern="hush"),
        rows={"approvals": rules},
    )
    assert all(result.startswith("Denied by the rule") for result in denied)
    assert found == "open:1:hush"


@pytest.mark.parametrize(
    "text", ["", "bash(", "bash()", "bash(a 'b)", "fetch(x)", "bash(a) with root", "bash(a) b"]
)
def test_a_malformed_rule_is_refused(text):
    with pytest.raises(ValueError, match=r"rule|pattern|quote|right"):
        Rule.parse(text)
