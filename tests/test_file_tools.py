import codecs
import os
import random
import stat

import pytest
from support import KEY, after

from deepseek_harness.plugins.tools.document import Document
from deepseek_harness.testing import call, calls

READ = call("read", file_path="a")


def edit(old, new, **more):
    return call("edit", file_path="a", old_string=old, new_string=new, **more)


def write(content):
    return call("write", file_path="a", content=content)


async def test_read_shows_a_window_and_how_to_go_on(desk):
    desk.write("a", "".join(f"line {n}\n" for n in range(1, 30_001)))
    desk.write("empty")
    windows = [{"offset": 29_000, "limit": 2}, {"offset": 30_000}, {"offset": 30_001}, {}]
    script = [*(("read", {"file_path": "a", **w}) for w in windows), ("read", {"path": "empty"})]
    middle, last, beyond, start, empty = await desk.use(calls(*script))
    note = "[The file has 30000 lines. Go on with offset={}.]"
    assert middle == "29000\tline 29000\n29001\tline 29001\n" + note.format(29_002)
    assert (last, beyond) == ("30000\tline 30000", "[The file has only 30000 lines.]")
    assert start.endswith("2000\tline 2000\n" + note.format(2001)) and empty == "[Empty file.]"


async def test_read_is_bounded_for_long_lines_and_huge_files(desk):
    desk.write("a", "长" * 3_000_000 + "\n" + ("字" * 1500 + "\n") * 100 + "end")
    with desk.write("huge", "top\n" * 5000).open("ab") as file:
        file.truncate(50 << 30)
    wide, huge = await desk.use(READ, call("read", file_path="huge", limit=1))
    assert "line cut after 2000 characters]\n2\t字" in wide and len(wide.encode()) < 51_000
    assert wide.endswith("[The file has 102 lines. Go on with offset=11.]")
    assert huge == "1\ttop\n[There is more. Go on with offset=2.]"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pipe", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        (".", "is a folder"),
        ("loop", "Too many levels of symbolic links"),
        ("nul\0", "null byte"),
    ],
)
async def test_anything_but_a_regular_file_is_refused(desk, name, message):
    os.mkfifo(desk.work / "pipe")
    (desk.work / "loop").symlink_to("loop")
    results = await desk.use(
        call("read", file_path=name),
        call("write", file_path=name, content="x"),
        call("edit", file_path=name, old_string="a", new_string="b"),
    )
    assert all(message in result for result in results), results


async def test_missing_and_binary_files_are_named(desk):
    desk.write("a", b"\x7fELF\0\0")
    binary, missing, kept = await desk.use(READ, call("read", file_path="b"), write("x"))
    assert "with a command" in kept
    assert "binary file of 6 bytes" in binary and missing == "b: No such file or directory"


async def test_write_creates_folders_and_leaves_nothing_else(desk):
    await desk.tool("write", file_path="新/deep/a", content="x\r\ny\n")
    assert [p.read_bytes() for p in desk.work.rglob("*") if p.is_file()] == [b"x\r\ny\n"]


@pytest.mark.parametrize("change", [edit("one", "two"), write("two")])
async def test_a_change_needs_the_file_read_and_unchanged(desk, change):
    path = desk.write("a", "one 1")
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns

    def meddle():
        path.write_text("one 2")
        os.utime(path, ns=times)

    unread, _, stale = await desk.use(change, READ, after(meddle, change))
    assert "Read it first" in unread and "changed since you read it" in stale
    assert path.read_text() == "one 2"


async def test_what_was_read_is_remembered_across_runs_but_not_across_sessions(desk):
    path = desk.write("a", "one")
    await desk.use(call("read", file_path=str(path)), session="s")
    assert "Read it first" in (await desk.use(edit("one", "two")))[0]
    os.utime(path, (0, 0))
    await desk.use(edit("one", "two"), edit("two", "three"), session="s")
    assert path.read_text() == "three"


def marked(mark, codec):
    return lambda text: mark + text.encode(codec)


UTF16, UTF32 = marked(codecs.BOM_UTF16_LE, "utf-16-le"), marked(codecs.BOM_UTF32_BE, "utf-32-be")


@pytest.mark.parametrize(
    ("before", "change", "expected"),
    [
        (b"a\r\nb\r\nc", edit("a\nb", "a\nx\nb"), b"a\r\nx\r\nb\r\nc"),
        (b"a\r\nb\r\n", edit("a\r\nb", "x\r\ny"), b"x\r\ny\r\n"),
        (b"a\r\nb", edit("b", "b\nc"), b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", edit("\nb", ""), b"a\r\n"),
        (b"a\rb\r", edit("a\nb", "a\nx\nb"), b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\nd\n", edit("a\nb\nc\nd", "a\nb\nc\nD"), b"a\r\nb\nc\r\nD\n"),
        (b"\xef\xbb\xbfa\n", edit("a", "é"), b"\xef\xbb\xbf\xc3\xa9\n"),
        (UTF16("🙂\r\na\r\n"), edit("a", "字\nb"), UTF16("🙂\r\n字\r\nb\r\n")),
        (UTF16("a") + b"\0\xd8b\0!", edit("b", "c"), UTF16("a") + b"\0\xd8c\0!"),
        (UTF32("a b"), edit("b", "c"), UTF32("a c")),
        (b"\x99 a \xe5\x89", edit("a", "b"), b"\x99 b \xe5\x89"),
        (b"\xc3\xa9 \x99 a", edit("a", "é"), b"\xc3\xa9 \x99 \xc3\xa9"),
        (b"caf\xe9 = 1\n", edit("caf\ufffd = 1", "caf\ufffd = 2"), b"caf\xe9 = 2\n"),
        (b"a\r\na\na", edit("a", "x\ny", replace_all=True), b"x\r\ny\r\nx\ny\nx\ny"),
        (b"a\n", edit("a", r"\1 $& \n"), b"\\1 $& \\n\n"),
        (b"\xef\xbb\xbfa\r\n", write("x\ny\n"), b"\xef\xbb\xbfx\r\ny\r\n"),
        (UTF16("a\n"), write("x\n"), UTF16("x\n")),
        (b"# \xa9\nv = 1\n", write("# \ufffd\nv = 2\n"), b"# \xa9\nv = 2\n"),
        (b"a\n", write("a\r\n"), b"a\r\n"),
    ],
)
async def test_only_the_edited_span_changes(desk, before, change, expected):
    path = desk.write("a", before)
    results = await desk.use(READ, change)
    assert path.read_bytes() == expected, results


async def test_the_encoding_setting_covers_files_without_a_mark(desk):
    path = desk.write("a", b"\x87\x90" + "表 = 1\n".encode("cp932"))  # two spellings exist for ≒
    rows = {"world": {"encoding": "cp932"}}
    script = READ, edit("1", "示"), edit("示", "🙂"), call("grep", pattern="表")
    read, _, refused, found = await desk.use(*script, rows=rows)
    assert (read, found) == ("1\t≒表 = 1", "a:1:≒表 = 示") and "does not exist in" in refused
    assert path.read_bytes() == b"\x87\x90" + "表 = 示\n".encode("cp932")


def test_random_edits_leave_every_other_byte():
    draw = random.Random(6)
    atoms = [b"a", b"\n", b"\r\n", b"\r", b"\x99", b"\xe5", "字".encode(), "\ufffd".encode(), b" "]
    for _ in range(3000):
        left, right = (b"".join(draw.choices(atoms, k=draw.randrange(12))) for _ in range(2))
        mark, middle = draw.choice([b"", codecs.BOM_UTF8]), draw.choice([b"<\r\n>", b"<\n>", b"<>"])
        document = Document(mark + left + middle + right, "utf-8")
        old = middle.decode().replace("\r", "")
        edited = document.replace(document.find(old), len(old), "new")
        assert edited == mark + left + b"new" + right
        assert document.rewrite(document.text) == mark + left + middle + right


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edit("def f():\n\treturn 1", "x"), "3\tdef f():\n4\t    return 1"),
        (edit("retrun 1", "x"), "4\t    return 1"),
        (edit("zzzzzzzz", "x"), "Read it again"),
        (edit("import", "x"), "more than once (lines 1, 2)"),
        (edit("aa", "x"), "more than once (lines 5)"),
        (edit("", "x"), "old_string is empty"),
        (edit("f()", "f()"), "the same"),
        (edit("\ufffd \ufffd", "\ufffd"), "would be lost"),
        (write("key = [key hidden]"), "would erase"),
        (edit("[key hidden]", "x"), "stands for a key"),
        (write("long[line cut after 2000 characters]"), "the rest of a long line"),
        (edit("return 1", "return 'é'"), "is not utf-8"),
        (write("é"), "is not utf-8"),
    ],
)
async def test_a_refused_change_explains_itself_and_changes_nothing(desk, change, message):
    content = b"import a\nimport b\ndef f():\n    return 1\naaa \x98 \x99\n" + KEY.encode()
    path = desk.write("a", content)
    assert message in (await desk.use(READ, change, rows={"model": {"api_key": KEY}}))[1]
    assert path.read_bytes() == content


async def test_a_write_is_atomic_and_keeps_mode_owner_and_links(desk):
    target = desk.write("real/file", "one")
    target.chmod(0o751)
    if os.geteuid() == 0:
        os.chown(target, 1234, 5678)
    (desk.work / "a").symlink_to("real/file")
    before = target.stat()
    with target.open() as reader:
        await desk.use(READ, edit("one", "two"))
        assert reader.read() == "one"
    now = target.stat()
    assert (desk.work / "a").is_symlink() and target.read_text() == "two"
    assert (stat.S_IMODE(now.st_mode), now.st_uid, now.st_gid) == (
        0o751,
        before.st_uid,
        before.st_gid,
    )
    assert os.listdir(target.parent) == ["file"]


async def test_hard_links_stay_linked(desk):
    os.link(desk.write("a", "one and more"), desk.work / "b")
    await desk.use(READ, write("two"))
    assert (desk.work / "b").read_text() == "two" and (desk.work / "a").stat().st_nlink == 2
