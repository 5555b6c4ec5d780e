"""HTTP/1.1 and server-sent events: parsers that do no I/O, and a client on asyncio streams."""
