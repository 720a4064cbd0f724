"""A webhook receiver that costs almost nothing, in a process of its own."""

import asyncio
import contextlib
import multiprocessing
import socket
from collections.abc import Iterator
from typing import Any

import uvloop


def _serve(listener: socket.socket, received: Any) -> None:
    class Sink(asyncio.Protocol):
        def connection_made(self, transport: Any) -> None:
            self.transport = transport

        def data_received(self, data: bytes) -> None:
            # Each body ends by closing the job and the event.
            if data.endswith(b"}}"):
                received.value += 1
                self.transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    async def run() -> None:
        await (await asyncio.get_running_loop().create_server(Sink, sock=listener, backlog=1024)).serve_forever()

    uvloop.run(run())


@contextlib.contextmanager
def sink() -> Iterator[tuple[str, Any]]:
    """Gives the URL, and a shared count of the webhooks received."""
    context = multiprocessing.get_context("fork")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        received = context.Value("q", 0, lock=False)
        process = context.Process(target=_serve, args=(listener, received), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/", received
        finally:
            process.kill()
            process.join()
