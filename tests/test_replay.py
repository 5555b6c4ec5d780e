"""Playing a recorded session again, with real tools and no model."""

from support import bash

from deepseek_harness.testing import ModelServer, call, calls, say


def record(desk, *script, flags=(), **options):
    with ModelServer(*script, **options) as server:
        desk.cli("run", "Go.", "--session", "s", *flags, server=server)


def export(desk):
    assert desk.cli("sessions", "export", "s", "-o", desk.root / "run.jsonl").status == 0
    return desk.root / "run.jsonl"


def replay(desk, *flags):
    patch = desk.patch(f'replay = {{session = "{desk.root}/run.jsonl", check = "text"}}')
    return desk.cli("run", "Go.", "--patch", patch, *flags)


def test_a_stored_run_plays_again_with_no_model_and_notices_a_difference(desk):
    desk.write("a", "bug")
    script = (
        call("read", path="a"),
        call("edit", path="a", old_string="bug", new_string="fix"),
        say("Fixed."),
    )
    with ModelServer(*script) as server:
        desk.cli("run", "Go.", server=server)
    desk.cli("sessions", "export", "-o", desk.root / "run.jsonl")
    patch = desk.patch(f'replay.session = "{desk.root}/run.jsonl"')
    diverged = desk.cli("run", "Go.", "--patch", patch)
    assert diverged.status == 1 and 'is now "old_string is not' in diverged.err.replace("'", '"')
    desk.write("a", "bug")
    assert desk.cli("run", "Go.", "--patch", patch).out == "Fixed.\n"
    assert (desk.work / "a").read_text() == "fix"


def test_a_session_goes_on_from_its_own_place_in_the_recording(desk):
    record(desk, bash("echo 1"), say("first"))
    record(desk, bash("echo 2"), say("second"))
    export(desk)
    assert [replay(desk).out, replay(desk, "--continue").out] == ["first\n", "second\n"]
    assert "no more replies" in replay(desk, "--continue").err
    desk.cli("sessions", "fork", "s", "--turn", 1, "--as", "f")
    assert replay(desk, "--session", "f").out == "second\n"


def test_a_rewound_turn_is_played_only_if_the_rewind_was_undone(desk):
    record(desk, call("write", path="bad", content="x"), say("abandoned"))
    desk.cli("sessions", "rewind", "--yes")
    record(desk, say("kept"))
    export(desk)
    assert replay(desk).out == "kept\n" and not (desk.work / "bad").exists()
    desk.cli("sessions", "rewind", "s", "--undo", "--only", "conversation", "--yes")
    export(desk)
    assert replay(desk).out == "abandoned\n"


def test_a_turn_that_did_not_complete_does_not_play_as_a_success(desk):
    record(desk, say("half", finish="length"))
    record(desk, bash("true"), flags=["--max-steps", 1])
    record(desk, say("third"))
    export(desk)
    cut, stopped = replay(desk), replay(desk, "--continue")
    assert (cut.status, cut.out) == (1, "half\n") and "output limit" in cut.err
    assert (stopped.status, stopped.out) == (1, "") and "no more replies in this" in stopped.err


def test_results_are_compared_as_they_were_before_pruning(desk):
    for n in range(10):
        desk.write(f"{n}.txt", f"file {n}\n" + "a line of some file\n" * 400)
    reads = calls(*(("read", {"file_path": f"{n}.txt"}) for n in range(10)))
    record(desk, reads, flags=["--context-window", 8000], window=8000)
    export(desk)
    assert replay(desk, "--session", "again").out == "done\n"
    assert desk.data("compaction/pruned", "again")
    desk.write("0.txt", "changed")
    assert "is now '1\\tchanged'" in replay(desk).err


def test_a_recording_may_be_utf_16_but_not_damaged(desk):
    record(desk, say("Café"))
    text = (file := export(desk)).read_text()
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert replay(desk).out == "Café\n"
    file.write_text(text.replace('"seq":1,', '"seq":1;'))
    damaged = replay(desk)
    assert damaged.status == 2 and f"line 3 of {file} is damaged" in damaged.err
