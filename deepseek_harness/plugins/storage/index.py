"""A SQLite index of the sessions. It holds nothing that the logs do not, so it can be rebuilt."""

import json
import os
import re
import sqlite3
import unicodedata
from contextlib import closing, suppress
from functools import partial
from itertools import chain

from ...core.archive import Ledger, events_of
from ...core.errors import ConfigError, HarnessError
from ...core.events import Event, header_in
from ...core.home import for_owner
from ...core.secrets import valid_text
from ...core.sessions import Sessions
from ...schema import Json
from .jsonl import is_filed_under

_VERSION = 2
_SOUTHEAST_ASIAN = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le, New Tai Lue
    (0x1A00, 0x1AAF),  # Buginese, Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0xA980, 0xA9FF),  # Javanese, more Myanmar
    (0xAA60, 0xAADF),  # more Myanmar, Tai Viet
)
_LETTERS = "".join(chr(n) for low, high in _SOUTHEAST_ASIAN for n in range(low, high + 1))
# Their vowels and tones tell words apart, and SQLite would drop them as it does punctuation.
_MARKS = "".join(each for each in _LETTERS if unicodedata.category(each).startswith("M"))
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT UNIQUE, changed INTEGER, size INTEGER, has_text INTEGER, workspace TEXT, facts TEXT);
CREATE INDEX IF NOT EXISTS stamps ON sessions (changed, id, size, has_text, workspace);
CREATE VIRTUAL TABLE IF NOT EXISTS texts USING fts5(
    text, tokenize = "unicode61 tokenchars '{_MARKS}'");
PRAGMA user_version = {_VERSION};
COMMIT;
"""
# These scripts have no spaces, so each character is a token, and a word is a phrase of them.
_UNSPACED = (
    f"[{_LETTERS}\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]+"
)
_GAP = "\x1f"
_MAX_TEXT = 200_000_000  # characters of one session; SQLite refuses a value of over 1 GB


def find(
    home: str, store: Sessions, words: str | None, workspace: str | None, limit: int
) -> list[Json]:
    """Sessions with all of `words`, or with None all sessions."""
    phrases = [] if words is None else _phrases(words)
    path = os.path.join(home, "index.sqlite3")
    for _ in range(2):  # the second time, with a new file
        try:
            os.close(for_owner(path, os.O_CREAT | os.O_RDWR))
            return _find(path, home, store, phrases, workspace, limit)
        except (sqlite3.Error, ValueError) as error:
            if "locked" in str(error):
                break
            with suppress(OSError):
                os.unlink(path)
        except OSError:
            break
    return _find(":memory:", home, store, phrases, workspace, limit)  # slow, and right


def _find(
    place: str, home: str, store: Sessions, phrases: list[str], workspace: str | None, limit: int
) -> list[Json]:
    with closing(sqlite3.connect(place, timeout=30)) as db:
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) == 0:
            db.executescript(_SCHEMA)
        elif version != _VERSION:
            raise sqlite3.DatabaseError("another version")
        _refresh(db, store, with_text=bool(phrases))
        db.create_function("filed_here", 1, partial(is_filed_under, home, workspace or ""))
        query = _query(phrases)
        matching = "rowid IN (SELECT rowid FROM texts WHERE texts MATCH :query)" if query else "1"
        rows = db.execute(
            f"SELECT rowid, facts FROM sessions WHERE {matching}"
            " AND (:workspace IS NULL OR workspace = :workspace"
            " OR (workspace = '' AND filed_here(id)))"
            " ORDER BY changed DESC LIMIT :limit",
            {"query": query, "workspace": workspace and valid_text(workspace), "limit": limit},
        ).fetchall()
        return [json.loads(facts) | _excerpt(db, phrases, row) for row, facts in rows]


def _refresh(db: sqlite3.Connection, store: Sessions, with_text: bool) -> None:
    """Text is indexed only for a search, so that listing stays cheap."""
    stale, gone = store.stamps(), list[str]()
    for name, changed, size, has_text in db.execute(
        "SELECT id, changed, size, has_text FROM sessions"
    ):
        if name not in stale:
            gone.append(name)
        elif stale[name] == (changed, size) and has_text >= with_text:
            del stale[name]
    if not (stale or gone):
        return
    db.execute("PRAGMA secure_delete = ON")
    with db:
        for name in (*gone, *stale):
            key = [valid_text(name)]
            db.execute(
                "DELETE FROM texts WHERE rowid = (SELECT rowid FROM sessions WHERE id = ?)", key
            )
            db.execute("DELETE FROM sessions WHERE id = ?", key)
        for name, (changed, size) in stale.items():
            facts, text = _read(store, name, with_text)
            facts |= {"updated": changed // 1_000_000}
            values = valid_text(name), changed, size, with_text, valid_text(facts["workspace"])
            row = db.execute(
                "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)", (*values, json.dumps(facts))
            )
            if with_text:
                db.execute("INSERT INTO texts (rowid, text) VALUES (?, ?)", (row.lastrowid, text))
        if gone:  # or a deleted session's words would linger in the index
            db.execute("INSERT INTO texts (texts) VALUES ('optimize')")


def _read(store: Sessions, name: str, with_text: bool) -> tuple[Json, str]:
    ledger, texts, header, problem = Ledger(), list[str](), dict[str, object](), dict[str, str]()
    try:
        lines = store.read(name)
        header = header_in(first := next(lines, b"")) or header
        for event in events_of(chain([first], lines)):
            ledger.add(event)
            texts += _texts(event) if with_text else ()
    except HarnessError as error:
        problem = {"problem": str(error)}
    origin = {"workspace": str(header.get("workspace", "")), "parent": header.get("parent")}
    facts = {"id": name, "title": ledger.title, **origin, "turns": len(ledger.turns)}
    return facts | ledger.total.to_json() | problem, _spaced("\n".join(texts)[:_MAX_TEXT])


def _texts(event: Event) -> list[str]:
    if event.type == "user/message" and event.data["source"].get("kind") == "user":
        blocks: list[Json] = event.data["content"]
    elif event.type in ("assistant/message", "tool/result"):
        blocks = event.data["message"]["content"]
    else:
        return []
    return [_readable(block) for block in blocks if block["type"] in ("text", "tool-call")]


def _readable(block: Json) -> str:
    if block["type"] == "text":
        return block["text"]
    with suppress(ValueError, AttributeError, RecursionError):  # without JSON's escapes
        return " ".join(map(str, json.loads(block["arguments"]).values()))
    return block["arguments"]


def _spaced(text: str) -> str:
    text = valid_text(text).replace("\0", " ")
    return (
        text
        if text.isascii()
        else re.sub(_UNSPACED, lambda run: f"{_GAP}{_GAP.join(run[0])}{_GAP}", text)
    )


def _phrases(words: str) -> list[str]:
    phrases = ["".join(parts) for parts in re.findall(r'"([^"]*)"|([^\s"]+)', words)]
    if not (phrases := [_spaced(each) for each in phrases if re.search(r"[^\W_]", each)]):
        raise ConfigError("Give a word to search for.")
    return phrases


def _query(phrases: list[str]) -> str:
    """Each must begin a word of the text. Nothing in them is query syntax."""
    return " ".join(f'"{each}"' + "*" * (not each.endswith(_GAP)) for each in phrases)


def _excerpt(db: sqlite3.Connection, phrases: list[str], row: int) -> Json:
    if not phrases:
        return {}
    around = "substr(text, max(instr(lower(text), lower(?)) - 50, 1), 200)"
    found = db.execute(f"SELECT {around} FROM texts WHERE rowid = ?", (phrases[0].strip(_GAP), row))
    return {"excerpt": " ".join(found.fetchone()[0].replace(_GAP, "").split())}
