"""Defines the records that the journal stores, in format 1.

The field names here are the keys in users' files, so none may be renamed or removed. A new field needs a
default. A reader ignores the keys that it does not know. The same holds for a `Selection`,
which is stored as it is.
"""

import json
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from msgspec import Struct

from omx import schema
from omx.errors import Unreadable
from omx.schema import Value

FORMAT = 1
HEADER_FILE = "operation.json"
EVENTS_FILE = "changes.jsonl"
INTENT_FILE = "intent.json"

Kind = Literal["nothing", "file", "folder", "link", "pipe", "special", "unknown"]
T = TypeVar("T")


class Header(Struct):
    """Describes one operation. It is the content of operation.json."""

    id: str
    kind: str
    workspace: str  # the project's top folder
    started_at: str
    request: str = ""  # equal for two runs of the same command
    hosts: list[str] = []
    sessions: list[str] = []
    status: Literal["running", "unfinished", "done"] = "running"
    pid: int = 0
    summary: str = ""
    size: int = 0  # of the saved files and the events, in bytes
    undoes: str | None = None
    undone_by: str | None = None
    inode: int = 0  # of the operation's folder; a journal that came with a clone has another
    events_size: int = 0  # changes.jsonl has at least this many bytes, unless it was cut short
    spared_runs: list[str] | None = None  # the runs of its sessions that it left active, if it read them
    also_in: list[str] = []  # where it was called, or stopped an agent
    format: int = FORMAT


@dataclass(frozen=True)
class Version:
    """Describes what a path holds. Two versions are equal if their kind and content are."""

    kind: Kind
    content: str = ""  # a file's digest, or a link's target
    mode: int = field(default=0o600, compare=False)
    mtime_ns: int | None = field(default=None, compare=False)
    copy: str | None = field(default=None, compare=False)  # the saved file, relative to the operation
    uid: int | None = field(default=None, compare=False)
    gid: int | None = field(default=None, compare=False)


class Event(Value):
    """Announces one thing that an operation is about to do. It is one line of changes.jsonl."""

    event: str  # saved, lock, change, retract or lasting
    path: str | None = None
    host: str | None = None
    state: str | None = None
    team: str | None = None
    role: str | None = None
    before: Version | None = None
    after: Version | None = None
    subject: str | None = None
    note: str | None = None


def dump(value: object, indent: int | None = None) -> bytes:
    """Write records as JSON. Unlike msgspec's, this encoder keeps a file name that is not UTF-8."""
    return json.dumps(schema.as_plain(value), indent=indent).encode()


def load(kind: type[T], value: object) -> T:
    """Turn parsed JSON into records. Raises Unreadable naming the first field that is wrong."""
    try:
        return schema.load(kind, value)
    except schema.Invalid as error:
        cause = f"its field {error.place[-1]!r} is wrong ({error.cause})" if error.place else error.cause
        raise Unreadable(cause) from None
