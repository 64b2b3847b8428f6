"""`Exchange`: the requests that one worker has been sent, and their replies, which come in the same order."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from clgpu_ops.device import protocol
from clgpu_ops.device.protocol import Frame, Request
from clgpu_ops.device.remote import replies
from clgpu_ops.device.remote.connection import Connection, Worker
from clgpu_ops.errors import ClopsError, DeviceError, KernelFault, LinkFailure

# After one of these fails, a handle that the caller holds stands for nothing, or for the wrong bytes.
_VITAL = (replies.GREETING, Request.HELLO, Request.ALLOCATE, Request.WRITE, Request.WRITE_STASHED)
# Their errors are for whoever asks for their replies, and no concern of later requests.
_APART = (Request.BUILD, Request.BINARY)


@dataclass
class Sent:
    request: Frame  # Without its blobs.
    is_suspect: bool = False  # Whether a kernel that may be faulty has run before its reply.
    on_reply: Callable[[Frame], None] | None = None
    outcome: Frame | ClopsError | None = None


class Exchange:
    """No request waits for its reply. So when one fails, those that were sent after it fail with the same error."""

    def __init__(self, connection: Connection, worker: Worker) -> None:
        self._connection, self.worker = connection, worker
        self.greeting = Sent(Frame(replies.GREETING))
        self._unanswered = deque([self.greeting])
        self.is_broken = False  # Whether the worker must be replaced.

    def send(self, request: Frame, is_suspect: bool, on_reply: Callable[[Frame], None] | None = None) -> Sent:
        self._unanswered.append(sent := Sent(request._replace(blobs=()), is_suspect, on_reply))
        protocol.write(self.worker, request)
        return sent

    def last_launch(self) -> Sent | None:
        """Of those that have no reply yet."""
        return next((each for each in reversed(self._unanswered) if each.request.code == Request.LAUNCH), None)

    def wait(self, sent: Sent) -> Frame:
        while sent.outcome is None:
            if (error := self._receive()) is not None:
                self._fail_the_rest(error)
        if isinstance(sent.outcome, ClopsError):
            raise sent.outcome
        return sent.outcome

    def abandon(self) -> None:
        self.is_broken = True
        self._fail_the_rest(DeviceError(f"the agent on {self._connection.name} was restarted."))

    def _fail_the_rest(self, error: ClopsError) -> None:
        rest = list(self._unanswered)
        while self._unanswered and not self.is_broken:
            self._receive()
        self._unanswered.clear()
        for each in rest:
            each.outcome = error

    def _receive(self) -> ClopsError | None:
        """Takes the next reply. Returns its error, if that concerns later requests too."""
        sent, remote = self._unanswered.popleft(), self._connection.name
        try:
            reply = protocol.receive(self.worker, replies.most_bytes(sent.request))
        except EOFError:
            self.is_broken, status, printed = True, self.worker.status, self.worker.take_printed()
            sent.outcome = error = replies.error_of_ending(sent.request, status, sent.is_suspect, printed, remote)
            return error
        except OverflowError:
            raise LinkFailure(self._connection.garbled()) from None
        if not replies.fits(sent.request, reply):
            raise LinkFailure(self._connection.garbled())
        if not reply.code:
            sent.outcome = reply
            if sent.on_reply:
                sent.on_reply(reply)
            return None
        sent.outcome = error = replies.error_in(reply, remote)
        self.is_broken |= isinstance(error, KernelFault) or sent.request.code in _VITAL
        return None if sent.request.code in _APART else error
