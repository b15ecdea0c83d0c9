"""Errors that the user can fix, and their one-line descriptions."""

import errno
import re
from collections.abc import Iterator

# XLA, tensorstore and ArrayRecord report these conditions in the text of other exception types.
_DISK_FULL_PATTERN = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|\d+ requested and \d+ written"
)
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"Out of memory|Cannot allocate memory|bad_alloc|failed to map segment|can't start new thread",
    re.IGNORECASE,
)


class UserError(ValueError):
    """Bad input. The message gives the value received, the valid values and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def describe_error(error: BaseException) -> str | None:
    """Returns one line that names the cause, or None if `error` is a defect of ctsde."""
    message = describe_resource_error(error)
    if message is None and isinstance(error, UserError | OSError):
        message = str(error) or type(error).__name__
    return message and " ".join(message.split())


def describe_resource_error(error: BaseException) -> str | None:
    """Returns a message if `error`, or one of its causes, is a full disk or exhausted memory."""
    for cause in _walk_causes(error):
        text = "" if isinstance(cause, UserError) else str(cause)
        error_number = cause.errno if isinstance(cause, OSError) else None
        if error_number in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL_PATTERN.search(text):
            return (
                f"The disk is full or a quota is reached ({text[:300]}). Free space, then run the "
                "command again without --overwrite to resume."
            )
        if isinstance(cause, MemoryError) or _OUT_OF_MEMORY_PATTERN.search(text):
            return (
                f"Out of memory ({text[:300] or type(cause).__name__}). Provide more memory, or "
                "reduce the scan's size, sampling.num_samples, sampling.chunk_size or "
                "training.batch_size."
            )
    return None


def _walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
