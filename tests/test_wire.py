"""The HTTP and SSE parsers. The client is tested through the adapter, in test_chat_network."""

import random

import pytest
from support import pieces_of

from deepseek_harness.wire.http import ProtocolError, ResponseParser, Truncated, encode_head
from deepseek_harness.wire.sse import EventTooLarge, SSEParser

STREAM = (
    "\ufeffdata: 前\u2028后\x85🙂\n\n: comment\n\n\nevent: named\ndata:tight\ndata:  loose\n\n"
    "data\n\nevent: lost\n\nid: 1\nData: no\ndata: \ufeffa:b\n\nerror: {}\n\ndata: unfinished"
)
EVENTS = [
    ("message", "前\u2028后\x85🙂"),
    ("named", "tight\n loose"),
    ("message", ""),
    ("message", "\ufeffa:b"),
    ("error", "{}"),
]


def events_of(pieces):
    parser = SSEParser()
    return [event for piece in pieces for event in parser.feed(piece)], parser.close()


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_events_are_the_same_wherever_the_stream_is_cut(line_end):
    data = STREAM.replace("\n", line_end).encode()
    cuts = [[data[:at], data[at:]] for at in range(len(data))]
    for pieces in [*cuts, [bytes([byte]) for byte in data]]:
        assert events_of(pieces) == (EVENTS, [("message", "unfinished")])


def test_random_bytes_give_the_same_events_however_they_arrive():
    draw, seen = random.Random(2), 0
    words = [
        b"data",
        b"data: ",
        b":",
        b" ",
        b"\r",
        b"\n",
        b"\n",
        b"event",
        b"\xe5\x89",
        b"\x8d",
        b"x",
    ]
    for _ in range(3000):
        data = b"".join(draw.choices(words, k=draw.randrange(30)))
        whole = events_of([data])
        assert events_of(pieces_of(data, draw)) == whole, data
        seen += len(whole[0])
    assert seen > 500


def test_an_endless_event_is_refused():
    parser = SSEParser(max_event_size=100)
    assert len(parser.feed(b"data: small\n\n" * 100)) == 100
    with pytest.raises(EventTooLarge):
        for _ in range(11):
            parser.feed(b"data: abc\n")


def response_of(pieces):
    parser = ResponseParser()
    return parser, b"".join(parser.feed(piece) for piece in pieces)


def test_a_random_response_is_read_whole_or_reported_as_cut():
    draw = random.Random(3)
    for _ in range(1000):
        body = bytes(draw.choices(b"0a\r\n;", k=draw.randrange(60)))
        if draw.random() < 0.7:
            chunks = filter(None, pieces_of(body, draw))
            extras = [b"", b";x=1", b" "]
            framed = b"".join(b"%X%b\r\n%b\r\n" % (len(c), draw.choice(extras), c) for c in chunks)
            end = draw.choice([b"0\r\n\r\n", b"00\r\nTrailer: x\r\n\r\n"])
            rest = b"Transfer-Encoding: Chunked\r\n\r\n" + framed + end
        else:
            rest = b"content-length: %d\r\n\r\n%b" % (len(body), body)
        interim = draw.choice([b"", b"HTTP/1.1 100 Continue\r\n\r\n"])
        data = interim + b"HTTP/1.1 200\r\nX: 1\r\nx:2 \r\n" + rest
        parser, read = response_of(pieces_of(data, draw))
        assert (read, parser.reusable, parser.head.headers["x"]) == (body, True, "1, 2")
        assert not response_of([data + b"!"])[0].reusable
        parser, read = response_of([data[: draw.randrange(len(data))]])
        assert body.startswith(read)
        with pytest.raises(Truncated):
            parser.close()


def test_a_body_without_framing_ends_with_the_connection():
    parser, body = response_of([b"HTTP/1.0 200 OK\n\nsome", b" more"])
    assert not parser.done
    parser.close()
    assert (body, parser.done, parser.reusable) == (b"some more", True, False)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        b"Content-Length: -1\r\n\r\n",
        b"Transfer-Encoding: gzip\r\n\r\n",
        b"Bad Name: 1\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n0x1\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1\r\nabc\r\n",
        pytest.param(b"X: " + b"a" * 300_000, id="endless"),
    ],
)
def test_malformed_responses_are_refused(rest):
    with pytest.raises(ProtocolError):
        response_of([b"HTTP/1.1 200 OK\r\n" + rest])


def test_another_protocol_is_refused_at_once():
    with pytest.raises(ProtocolError, match="not HTTP"):
        response_of([b"SSH-2.0"])


def test_a_header_cannot_break_out_of_its_line():
    with pytest.raises(ValueError, match="Authorization") as caught:
        encode_head("GET / HTTP/1.1", {"Authorization": "hush\r\nX: 1"})
    assert "hush" not in str(caught.value)
