"""A nudge to the allocator, for the entry points of the harness and the worker."""


def keep_buffers_on_the_heap() -> None:
    """glibc maps each block of over 128 KB anew, at three system calls for every read of a socket.

    It raises that threshold to the size of the largest such block that has been freed.
    """
    bytes(4 << 20)
