"""Standard streams that drop their text once nobody reads it, so that `| head` ends no run."""

import errno
import io
import sys
from typing import Any, TextIO


class _Unfailing(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            hung_up = error.errno == errno.EIO and not self.seekable()  # a terminal, not a file
            if not (isinstance(error, BrokenPipeError) or hung_up):
                raise
            return len(data)


def ignoring_broken_pipe(stream: TextIO) -> TextIO:
    """Wrap a standard stream to ignore a closed reader, unless it has been redirected."""
    if not (isinstance(stream, io.TextIOWrapper) and stream in (sys.__stdout__, sys.__stderr__)):
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(_Unfailing(stream.fileno(), "w", closefd=False)),
        stream.encoding,
        stream.errors,
        line_buffering=stream.line_buffering or stream.write_through,
    )
