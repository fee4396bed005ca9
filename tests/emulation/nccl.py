"""A stand-in for `cupy.cuda.nccl`, between threads or processes of this machine.

As on a GPU, a rank's groups run one after another, and a send ends only when its receive has begun.
So calls that do not match, or a peer that is lost or frozen, hold the stream up until an abort.
A receive spoils its target at once, and fills it only when something waits for it. A call that
could start before earlier kernels end is refused, and so is a write to a running call's buffers.
"""

import os
import pickle
import socket
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import SimpleNamespace

NCCL_UINT8 = 1
SPOILT = 0xFF  # NaN, in any type of float


class NcclError(RuntimeError):
    pass


class _Calls(threading.local):
    """Those of the open group, as (communicator, stream, kind, peer, buffer)."""

    open = None


_calls = _Calls()


def module(machine):
    return SimpleNamespace(
        available=True,
        NCCL_UINT8=NCCL_UINT8,
        NcclError=NcclError,
        NcclCommunicator=partial(NcclCommunicator, machine),
        get_unique_id=lambda: uuid.uuid4().bytes,
        groupStart=group_start,
        groupEnd=group_end,
    )


def group_start():
    assert _calls.open is None, "a group within a group"
    _calls.open = []


def group_end():
    calls, _calls.open = _calls.open, None
    if calls:
        ((communicator, stream),) = {call[:2] for call in calls}
        communicator._enqueue(stream, [call[2:] for call in calls])


class _Peer:
    """A socket to another rank. What it reads is sorted by kind, and ends with None."""

    def __init__(self, connection, own):
        self._socket, self._file = connection, connection.makefile("rb")
        self.inbox = {"bytes": SimpleQueue(), "receipt": SimpleQueue()}
        self._socket.sendall(pickle.dumps(own))
        self.rank, self.gpu = pickle.load(self._file)
        threading.Thread(target=self._read, daemon=True).start()

    def put(self, kind, value):
        self._socket.sendall(pickle.dumps((kind, value)))

    def get(self, kind):
        if (value := self.inbox[kind].get()) is None:
            raise ConnectionError
        return value

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _read(self):
        with self._file, suppress(OSError, EOFError, pickle.UnpicklingError):
            while True:
                kind, value = pickle.load(self._file)
                self.inbox[kind].put(value)
        for queue in self.inbox.values():
            queue.put(None)


def _meet(key, rank, ranks, gpu):
    """Waits, for ever if need be, until every other rank has come."""
    peers = []
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0emulated-nccl-{key.hex()}-{rank}")
        listener.listen()
        for earlier in range(rank):
            connection = socket.socket(socket.AF_UNIX)
            while connection.connect_ex(f"\0emulated-nccl-{key.hex()}-{earlier}"):
                time.sleep(0.02)
            peers.append(_Peer(connection, (rank, gpu)))
        peers += [_Peer(listener.accept()[0], (rank, gpu)) for _ in range(rank + 1, ranks)]
    return {peer.rank: peer for peer in peers}


class NcclCommunicator:
    def __init__(self, machine, ndev, commId, rank):
        self._machine, self._device = machine, machine.current_device()
        gpu = os.environ.get("NCCL_HOSTID"), machine.bus_id(self._device)
        self._peers = _meet(commId, rank, ndev, gpu)
        if len({gpu, *(peer.gpu for peer in self._peers.values())}) < ndev:
            for peer in self._peers.values():
                peer.close()
            raise NcclError("NCCL_ERROR_INVALID_USAGE: two ranks have one GPU")
        self._groups, self._error, self._aborted = SimpleQueue(), None, False
        machine.counts.communicators += 1
        threading.Thread(target=self._run_groups, daemon=True).start()

    def send(self, sendbuf, count, datatype, peer, stream):
        self._call("send", sendbuf, count, datatype, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._call("recv", recvbuf, count, datatype, peer, stream)

    def check_async_error(self):
        assert not self._aborted, "a communicator was used after its abort"
        if self._error:
            raise NcclError(self._error)

    def abort(self):
        with self._machine.lock:
            self._machine.counts.communicators -= not self._aborted
            self._aborted = True
            self._machine.lock.notify_all()
        self._groups.put(None)
        for peer in self._peers.values():
            peer.close()

    def _call(self, kind, address, count, datatype, peer, stream):
        assert not self._aborted, "a communicator was used after its abort"
        assert _calls.open is not None, "outside a group, two ranks that both send would hang"
        if datatype != NCCL_UINT8 or peer not in self._peers:
            raise NcclError("NCCL_ERROR_INVALID_ARGUMENT")
        if self._machine.current_device() != self._device:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: another device is current")
        buffer = self._machine.device_bytes(address, count)
        _calls.open.append((self, self._machine.streams[stream], kind, peer, buffer))

    def _enqueue(self, stream, calls):
        stream.begin_beside()
        group = SimpleNamespace(sends=[], receives=[], received=None, over=False)
        for kind, peer, buffer in calls:
            if kind == "recv":
                buffer[:] = SPOILT
                group.receives.append((peer, buffer))
            else:
                group.sends.append((peer, buffer, buffer.tobytes()))
                self._machine.counts.sent_bytes += len(buffer)
        self._groups.put(group)
        stream.defer(partial(self._complete, group))

    def _run_groups(self):
        try:
            while group := self._groups.get():
                for peer, _, sent in group.sends:
                    self._peers[peer].put("bytes", sent)
                received = []
                for peer, buffer in group.receives:
                    received.append(self._peers[peer].get("bytes"))
                    if (size := len(received[-1])) != len(buffer):
                        raise NcclError(f"rank {peer} sent {size} bytes, not {len(buffer)}")
                    self._peers[peer].put("receipt", True)
                for peer, *_ in group.sends:
                    self._peers[peer].get("receipt")
                with self._machine.lock:
                    group.received = received
                    self._machine.lock.notify_all()
        except NcclError as error:
            self._error = f"NCCL_ERROR_INVALID_USAGE: {error}"
        except OSError:
            self._error = "NCCL_ERROR_REMOTE_ERROR: remote process exited"

    def _complete(self, group):
        self._machine.lock.wait_for(lambda: group.received is not None or self._aborted)
        if group.over or self._aborted:
            return
        group.over = True
        if any(buffer.tobytes() != sent for _, buffer, sent in group.sends):
            raise RuntimeError("a buffer was written while NCCL was sending it")
        for (_, buffer), values in zip(group.receives, group.received, strict=True):
            if (buffer != SPOILT).any():
                raise RuntimeError("a buffer was written while NCCL was filling it")
            buffer.data[:] = values
