"""The program of an isolated process: opens one node, and answers calls to it until it is closed."""

import faulthandler
import fcntl
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pvp.plugins.contract import Instance
from pvp.plugins.faults import frames_of, message_of
from pvp.plugins.isolation.channel import Channel, Snapshot
from pvp.plugins.isolation.process import TELL_AND_DIE
from pvp.plugins.isolation.recipe import Recipe


class Server:
    """A request is (step, threads, arguments). Its answer is (value, None) or (None, (message, frames))."""

    _instance: Instance

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._threads = 1
        self._closed = False

    def serve(self) -> None:
        while not self._closed:
            self._reply(self._answer())

    def _answer(self) -> tuple[Any, tuple[str, str] | None]:
        request = self._channel.receive()
        try:
            step, self._threads, arguments = request()
            self._closed = step == "close"
            if step == "open":
                return self._open(*arguments), None
            function = getattr(self._instance, step)
            return function and function(*arguments), None
        except BaseException as error:
            return None, (message_of(error), frames_of(error))

    def _open(self, recipe: Recipe) -> bool:
        """Returns whether the node has batches of its own."""
        own = recipe.open(lambda: self._threads)
        # A node may fill the same buffer again in its next call.
        one_by_one = replace(own, process_batch=lambda calls: [Snapshot(own.process(*one)) for one in calls])
        self._instance = own if own.process_batch else one_by_one
        return own.process_batch is not None

    def _reply(self, answer: object) -> None:
        try:
            self._channel.send(answer)
        except Exception as error:
            self._channel.send((None, (f"Its output cannot leave its process. {message_of(error)}", "")))


def end_with_parent(lifeline: int) -> None:
    """Kills this process group when the pipe closes, as it does however the parent ends."""
    if hasattr(fcntl, "F_SETSIG"):  # The kernel does it, so a node that hangs with the GIL cannot prevent it.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        watched = select.poll()
        watched.register(lifeline, select.POLLIN)
        watched.poll()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def main(connection: int, lifeline: int, last_words: int) -> None:
    for file in (connection, lifeline, last_words):
        os.set_inheritable(file, False)
    end_with_parent(lifeline)
    faulthandler.enable(last_words, all_threads=False)
    faulthandler.register(TELL_AND_DIE, last_words, all_threads=False, chain=True)
    with suppress(EOFError, ConnectionError):
        Server(Channel(socket.socket(fileno=connection))).serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
