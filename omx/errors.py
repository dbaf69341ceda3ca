"""Defines the failures that omx expects. Their text is written for the user."""

# The hook's script exits with this once it has answered. No failure of Python or of a shell gives it.
HOOK_ANSWERED = 42
# With this key in its payload the hook only rehearses a cancel, and answers with the key if that worked.
HOOK_TRIAL = "omx-doctor-trial-passed"


class OmxError(Exception):
    """Something could not be done, for the reason in the message."""

    exit_code = 1


class UsageError(OmxError):
    """The request itself is wrong, so nothing was tried."""

    exit_code = 2


class Unreadable(OmxError):
    """A file's content cannot be used. The message is the cause, without the file's name."""


def explain(error: Exception) -> str:
    """Word a failure as one line that names its file, where it has one."""
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    return str(error)
