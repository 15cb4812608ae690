"""A client that takes a seat, makes the requests it is given, and stays until it is disconnected.

rank.py GROUP SIZE RANK [METHOD PARAMS]...

It has a zeroed buffer 1 of 4 KiB, and prints each reply as a line.
"""

import fcntl
import json
import os
import socket
import sys


def main() -> None:
    group, size, rank, *requests = sys.argv[1:]
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["COLLD_SOCKET"])
    replies = connection.makefile()

    def call(method: str, params: dict[str, object], *descriptors: int) -> None:
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}) + "\n"
        socket.send_fds(connection, [line.encode()], descriptors)
        print(replies.readline(), end="", flush=True)

    memory = os.memfd_create("rank", os.MFD_ALLOW_SEALING)
    os.ftruncate(memory, 4096)
    fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    call("buffer.register", {"memory": "host", "size": 4096}, memory)
    call("group.join", {"group": group, "size": int(size), "rank": int(rank)})
    for method, params in zip(requests[::2], requests[1::2], strict=True):
        call(method, {"group": group, **json.loads(params)})
    replies.read()


main()
