"""A thinker that sends what a test says: whole sentences, floods and faults, as no tiny one can."""

import contextlib
import socket
import threading

from omnipipe.protocol import wire
from omnipipe.protocol.exchange import Accepted, Alive, Busy, Hello, Started


class Scripted:
    """Set `events` to the next answer. `sent` counts those that the network has taken."""

    def __init__(self, voices=None):
        self._voices = voices
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.events, self.offer, self.sent = (), None, 0
        self.talker_is_full = False
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
                    self._answer(peer)

    def _answer(self, peer):
        with peer.makefile("rb") as stream:
            stream.read(len(wire.PREAMBLE))
            offer = wire.decode(stream.read(int.from_bytes(stream.read(4))), wire.TO_THINKER)
        if isinstance(offer, Hello):
            peer.sendall(wire.encode(Alive(voices=self._voices)))
            return
        if self.talker_is_full and offer.outputs.speech:
            peer.sendall(wire.encode(Busy("the talker is full", others_fit=True)))
            return
        self.offer, self.sent = offer, 0
        peer.sendall(wire.encode(Accepted()) + wire.encode(Started()))
        for event in self.events:
            peer.sendall(wire.encode(event))
            self.sent += 1
