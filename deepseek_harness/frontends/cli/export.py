"""A transcript as Markdown, or as one HTML file that loads nothing. Its text stays text."""

import re
from html import escape

from .prose import fence_for, prose
from .screen import harmless
from .transcript import Item, Transcript, summary_of

_STYLE = """
:root { color-scheme: light dark; --quiet: #80808022; }
body { font: 16px/1.55 system-ui, sans-serif; max-width: 48rem; margin: auto; padding: 1rem; }
h1 { font-size: 1.4rem; } h2 { font-size: 1rem; margin-top: 2.5rem; opacity: .7; }
.user, .assistant, pre { white-space: pre-wrap; overflow-wrap: anywhere; }
.user, pre { background: var(--quiet); border-radius: .5rem; padding: .6rem .9rem; }
.mark, summary { font-size: .875rem; opacity: .75; overflow-wrap: anywhere; }
summary { cursor: pointer; } pre { font-size: .8rem; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_html(transcript: Transcript) -> str:
    title = escape(transcript.ledger.title or transcript.id)
    facts = Item("mark", f"{transcript.heading} · {summary_of(transcript.ledger.total)}")
    head = (
        '<!doctype html>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>"
    )
    return harmless("\n".join([head, *map(_html, [facts, *transcript.items]), ""]))


def _html(item: Item) -> str:
    text = escape(item.text.strip())
    if item.kind == "detail":
        return f"<details><summary>{escape(item.label)}</summary><pre>{text}</pre></details>"
    return f"<h2>{text}</h2>" if item.kind == "turn" else f'<p class="{item.kind}">{text}</p>'


def as_markdown(transcript: Transcript) -> str:
    title = _plain(transcript.ledger.title or transcript.id)
    facts = Item("mark", f"{transcript.heading} · {summary_of(transcript.ledger.total)}")
    return "\n\n".join([f"# {title}", *map(_markdown, [facts, *transcript.items])]) + "\n"


def _markdown(item: Item) -> str:
    text = harmless(item.text.strip())
    if item.kind == "detail":
        return f"**{_plain(item.label)}**\n\n{fence_for(text)}\n{text}\n{fence_for(text)}"
    if item.kind == "assistant":
        return prose(text)
    if item.kind == "user":
        return "\n".join(f"> {_plain(line)}  " for line in text.splitlines())
    return f"## {text}" if item.kind == "turn" else f"*{_plain(' '.join(text.split()))}*"


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#|~&])", r"\\\1", harmless(text))
