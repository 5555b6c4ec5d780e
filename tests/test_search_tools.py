import codecs
import os
import random
import re
import subprocess

import pytest

from deepseek_harness.plugins.world import provider
from deepseek_harness.testing import call, calls
from deepseek_harness.worker.grep import Matcher
from deepseek_harness.worker.walk import walk

FILES = ["a.py", "b.txt", ".hidden/c.py", "src/d.py", "src/e.c", "src/sub/f.py", "src/sub/g.h"]
FILES += ["app/[id]/h.ts"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, "a.py .hidden/c.py src/d.py src/sub/f.py"),
        ({"pattern": "**/*.py", "path": "src"}, "src/d.py src/sub/f.py"),
        ({"pattern": "src/*.py"}, "src/d.py"),
        ({"pattern": "./*.py"}, "a.py"),
        ({"pattern": "src/**/*.{c,h}"}, "src/e.c src/sub/g.h"),
        ({"pattern": "*/sub/**"}, "src/sub/f.py src/sub/g.h"),
        ({"pattern": "src/sub/"}, "src/sub/f.py src/sub/g.h"),
        ({"pattern": "[!a-dh].??"}, "src/sub/f.py"),
        ({"pattern": "src/*.{py}"}, "src/d.py"),
        ({"pattern": "app/[id]/*.ts"}, "app/[id]/h.ts"),
        ({"pattern": "../*.txt", "path": "src"}, "b.txt"),
    ],
)
async def test_glob(desk, arguments, expected):
    for name in FILES:
        desk.write(name)
    assert (await desk.tool("glob", **arguments)).split("\n") == expected.split()


async def test_glob_takes_an_absolute_pattern_and_says_when_there_is_nothing(desk):
    desk.write("src/a.py")
    found, nothing, nowhere = await desk.use(
        call("glob", pattern=f"{desk.work}/src/*.py"),
        call("glob", pattern="lib/*.py"),
        call("glob", pattern="*", path="lib"),
    )
    assert (found, nowhere) == ("src/a.py", "lib is not a folder.")
    assert nothing.startswith("No file matches")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": r"^b\w+$"}, "a.py:2:beta|win.txt:1:beta"),
        ({"pattern": "BETA", "-i": True, "files_only": True}, "a.py|win.txt|src/b.c"),
        ({"pattern": "(?i)ÉTÉ"}, "src/b.c:2:été 42"),
        ({"pattern": "[[:digit:]]+"}, "src/b.c:2:été 42"),
        ({"pattern": "eta", "include": "*.{c,h}, *.py"}, "a.py:2:beta|src/b.c:1:Beta"),
        ({"pattern": "eta", "include": "src/"}, "src/b.c:1:Beta"),
        ({"pattern": "eta", "include": "src/*.c", "path": "src"}, "src/b.c:1:Beta"),
        ({"pattern": "eta", "include": "!*.py !*.txt"}, "src/b.c:1:Beta"),
        ({"pattern": "x", "path": "binary"}, "binary is a binary file. Search it with a command."),
        (
            {"pattern": "beta", "path": "a.py", "context": 1},
            "a.py-1-alpha|a.py:2:beta|a.py-3-\ufffd",
        ),
        (
            {"pattern": "a", "limit": 1},
            "a.py:1:alpha|[There is more. Narrow the search, or raise limit.]",
        ),
    ],
)
async def test_grep(desk, arguments, expected):
    desk.write("a.py", b"alpha\r\nbeta\r\n\x99\r\nend")
    desk.write("src/b.c", "Beta\nété 42\n")
    desk.write("win.txt", codecs.BOM_UTF16_LE + "beta\r\n".encode("utf-16-le"))
    desk.write("binary", b"beta\n\0")
    desk.write(".git/config", "beta")
    os.mkfifo(desk.work / "pipe")
    (desk.work / "zero").symlink_to("/dev/zero")
    (desk.work / "src/up").symlink_to("..")
    assert (await desk.tool("grep", **arguments)).split("\n") == expected.split("|")


async def test_grep_explains_bad_input_and_cuts_long_lines(desk):
    os.mkfifo(desk.work / "pipe")
    desk.write("long", "x" * 3_000_000 + "needle" + "y" * 3_000_000)
    bad, pipe, missing, long = await desk.use(
        call("grep", pattern="f("),
        call("grep", pattern="x", path="pipe"),
        call("grep", pattern="x", path="nowhere"),
        call("grep", pattern="needle"),
    )
    assert "not a regular expression" in bad and "not a regular file" in pipe
    assert "No such file" in missing and re.fullmatch("long:1:…x{100}needley{294}…", long)


async def test_a_search_shared_among_processes_keeps_the_order(desk):
    for n in range(1000):
        desk.write(f"{n // 100}/{n:03}", "hit\n" * (n % 7 == 0))
    everything, few = await desk.use(
        calls(("grep", {"pattern": "hit"}), ("grep", {"pattern": "hit", "limit": 5}))
    )
    expected = [f"{n // 100}/{n:03}:1:hit" for n in range(0, 1000, 7)]
    assert everything.split("\n") == expected and few.split("\n")[:-1] == expected[:5]


async def test_an_endless_search_ends_with_what_it_found(desk, monkeypatch):
    monkeypatch.setattr(provider, "SEARCH_SECONDS", 2)
    desk.write("a", "aa\n")
    desk.write("b", "a" * 100 + "!\n")
    found, note = (await desk.tool("grep", pattern="^(a+)+$")).split("\n")
    assert found == "a:1:aa" and "Time ran out" in note


async def test_ignore_rules_hold_from_a_subfolder_and_without_a_repository(desk):
    desk.write(".gitignore", codecs.BOM_UTF8 + b"*.log\r\n/src/gen/\r\nbuild/*\r\n")
    for name in ("src/a.log", "src/gen/b", "src/c", "build/d"):
        desk.write(name, "text")
    script = [
        call("grep", pattern="text", path=path, files_only=True) for path in (".", "src", "build")
    ]
    assert await desk.use(*script) == ["src/c", "src/c", "build/d"]


@pytest.mark.parametrize("seed", range(40))
def test_random_ignore_rules_agree_with_git(desk, peer, seed, monkeypatch):
    monkeypatch.chdir(desk.work)
    draw, git = random.Random(seed), peer("git")
    folders, names = ["a", "b", "a.d", "c d"], ["x", "y.o", "x.c", "#z", "!w", "[q]", "ab"]
    words = [*folders, *names, "*", "**", "*.o", "?", "a*", "[a-x]", "[!a]*", r"\#z", r"\!w", "**b"]

    def rule():
        body = "/".join(draw.choices(words, k=draw.choice([1, 1, 2, 3])))
        return draw.choice(["", "", "/", "!", "!/"]) + body + draw.choice(["", "", "/", "  "])

    subprocess.run([git, "init", "-q"], cwd=desk.work, check=True)
    places = [
        "".join(f"{f}/" for f in draw.choices(folders, k=draw.randrange(4))) for _ in range(30)
    ]
    for place in places:
        for name in draw.sample(names, 3):
            desk.write(place + name)
    for name in [".git/info/exclude", ".gitignore", *(f"{p}.gitignore" for p in places[:4])]:
        desk.write(name, "\n".join(rule() for _ in range(draw.randint(1, 6))))
    listed = subprocess.check_output([git, "ls-files", "-zo", "--exclude-standard"], cwd=desk.work)
    ours = {os.path.relpath(path, desk.work) for path in walk(str(desk.work), None, None, [])}
    assert ours == set(listed.decode().split("\0")[:-1])


def test_random_patterns_find_what_plain_matching_finds(desk, monkeypatch):
    monkeypatch.setattr("deepseek_harness.worker.grep._BLOCK", 32)  # many block edges
    draw, matched = random.Random(7), 0
    atoms = [
        "a",
        "b",
        "ab",
        "É",
        "字",
        ".",
        r"\w",
        "[ab]",
        "(a|bb)",
        "(ab|)",
        "(?i:B)",
        "(?!ab)",
        r"\b",
    ]
    lines = ["".join(draw.choices("abABéÉ字 ", k=draw.randrange(9))) for _ in range(25)]
    path = str(desk.write("a", "\n".join(lines) + "\n"))

    def branch():
        parts = draw.choices(atoms, k=draw.randint(1, 4))
        return "".join(f"(?:{p}){draw.choice(['', '', '', '?', '*', '+', '{2}'])}" for p in parts)

    for _ in range(1500):
        pattern = "|".join(branch() for _ in range(draw.randint(1, 2)))
        fold, reach = draw.random() < 0.3, draw.choice([0, 1, 5])
        hits = {n for n, line in enumerate(lines, 1) if re.search(pattern, line, re.I * fold)}
        near = [n for n in range(1, 26) if any(abs(n - hit) <= reach for hit in hits)]
        found = list(Matcher(pattern, fold, reach, "utf-8").search(path))
        assert found == [(n, n in hits, lines[n - 1]) for n in near], pattern
        matched += bool(hits)
    assert 300 < matched < 1400
