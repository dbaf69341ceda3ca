"""The `staged-workflow` integrity check.

A named workflow is a list of stages whose progress is tied to the session's transcript. A host that
finds one inconsistent blocks, paused or not, so omx has to reach the same verdict before it pauses one.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omx.errors import Unreadable
from omx.observe.fields import moment
from omx.system import files
from omx.system.documents import Data

_MARKS = ("workflow", "workflowRunId", "pipelineTracking")
_RUN_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", re.IGNORECASE)
_LINE_LIMIT = 8 * 1024 * 1024
_DESCRIPTOR = "descriptorVersion workflowName profileVersion stages"
_TRACKING = "stages currentStageIndex trackingRevision activationBoundary completionObservations"
_BOUNDARY = "transcriptPath transcriptRoot transcriptBasename sessionId byteOffset fileIdentity"
_IDENTITY = "device inode size mtimeNs ctimeNs contentSha256"
_OBSERVATION = (
    "stageId sessionId signalId lineNumber byteOffset recordContentSha256 stableFile activationBoundary"
    " observedAt"
)
_STAGE_TIMES = {"complete": "startedAt completedAt", "active": "startedAt", "pending": ""}


def integrity_error(data: Data) -> str | None:
    """Why the host would reject this run, or None if it is sound or no named workflow."""
    if not any(mark in data for mark in _MARKS):
        return None
    try:
        _check(data)
    except Unreadable as cause:
        return str(cause)
    except OSError as error:
        return f"its transcript cannot be read ({error.strerror})"
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        return "a field is missing or has the wrong type"
    return None


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Unreadable(otherwise)


def _shaped(value: Any, keys: str, what: str) -> Any:
    _require(isinstance(value, dict) and set(value) == set(keys.split()), f"{what} has the wrong keys")
    return value


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _check(data: Data) -> None:
    workflow = _shaped(data.get("workflow"), f"{_DESCRIPTOR} profileHash", "workflow")
    descriptor = json.dumps(
        {key: workflow[key] for key in sorted(_DESCRIPTOR.split())}, separators=(",", ":")
    )
    is_current = workflow["descriptorVersion"] == workflow["profileVersion"] == 1
    _require(is_current, "the workflow has an unknown version")
    _require(_sha256(descriptor.encode()) == workflow["profileHash"], "the workflow does not match its hash")
    _require(_RUN_ID.fullmatch(data["workflowRunId"]), "its run id is malformed")
    _require(data["prompt"].strip(), "it has no prompt")
    _require(isinstance(data["active"], bool), "`active` is neither true nor false")

    tracking = _shaped(data.get("pipelineTracking"), _TRACKING, "pipelineTracking")
    names, position = workflow["stages"], tracking["currentStageIndex"]
    is_complete = data["active"] is False and data["phase"] == "complete"
    _require(
        _is_count(position) and position == tracking["trackingRevision"], "its revision is not its stage"
    )
    at_stage = position == len(names) if is_complete else names[position : position + 1] == [data["phase"]]
    _require(at_stage, "its phase is not its current stage")
    for index, (name, stage) in enumerate(zip(names, tracking["stages"], strict=True)):
        status = "complete" if index < position else "active" if index == position else "pending"
        _shaped(stage, f"id status iterations {_STAGE_TIMES[status]}", f"stage {index + 1}")
        is_dated = all(moment(stage[key]) is not None for key in _STAGE_TIMES[status].split())
        is_in_order = (stage["id"], stage["status"]) == (name, status) and _is_count(stage["iterations"])
        _require(is_dated and is_in_order, f"stage {index + 1} is inconsistent")
    _check_evidence(data["session_id"], names[:position], tracking)


def _check_evidence(session: str, finished: list[str], tracking: Data) -> None:
    """Each finished stage was seen in the transcript, which has only grown since."""
    seen = [_shaped(each, _OBSERVATION, "an observation") for each in tracking["completionObservations"]]
    _require([each["stageId"] for each in seen] == finished, "its observations do not match its stages")
    bounds = [_shaped(each["activationBoundary"], _BOUNDARY, "a boundary") for each in (*seen, tracking)]
    path = Path(bounds[0]["transcriptPath"])
    for bound in bounds:
        identity = _shaped(bound["fileIdentity"], _IDENTITY, "a file identity")
        _require(
            bound["transcriptPath"] == str(path)
            and path.is_relative_to(bound["transcriptRoot"])
            and (bound["sessionId"], bound["transcriptBasename"]) == (session, path.name)
            and path.name == f"{session}.jsonl"
            and _is_count(identity["size"])
            and identity["size"] == bound["byteOffset"],
            "it does not point at its session's transcript",
        )
    for each, following in zip(seen, bounds[1:], strict=True):
        _require(
            each["stableFile"] == following["fileIdentity"]
            and each["activationBoundary"]["byteOffset"] <= each["byteOffset"] < following["byteOffset"]
            and (each["sessionId"], each["signalId"])
            == (session, f"PIPELINE_{each['stageId'].upper()}_COMPLETE")
            and _is_count(each["lineNumber"])
            and moment(each["observedAt"]) is not None,
            "its observations do not follow one another",
        )

    _require(files.real(path) == path, "its transcript is behind a symbolic link")
    status = os.stat(path)
    prefixes, lines = _digests(
        path, {bound["byteOffset"] for bound in bounds}, {e["byteOffset"] for e in seen}
    )
    for identity in (bound["fileIdentity"] for bound in bounds):
        # JavaScript holds these as doubles, which round a large inode number.
        recorded = float(identity["device"]), float(identity["inode"])
        _require(recorded == (float(status.st_dev), float(status.st_ino)), "its transcript was replaced")
        _require(prefixes.get(identity["size"]) == identity["contentSha256"], "its transcript was rewritten")
    for each in seen:
        _require(
            lines.get(each["byteOffset"]) == each["recordContentSha256"], "a stage's signal is not there"
        )


def _digests(path: Path, ends: set[int], starts: set[int]) -> tuple[dict[int, str], dict[int, str]]:
    """In one pass, the hash of the file up to each of `ends`, and of the line at each of `starts`."""
    running = hashlib.sha256()
    prefixes, lines, offset = {0: running.hexdigest()}, {}, 0
    for line in _lines(path):
        for end in (end for end in ends if offset < end <= offset + len(line)):
            partial = running.copy()
            partial.update(line[: end - offset])
            prefixes[end] = partial.hexdigest()
        if offset in starts:
            lines[offset] = _sha256(line.rstrip(b"\r\n"))
        running.update(line)
        offset += len(line)
    return prefixes, lines


def _lines(path: Path) -> Iterator[bytes]:
    with files.open_regular(path) as file:
        while line := file.readline(_LINE_LIMIT + 2):
            _require(len(line.rstrip(b"\r\n")) <= _LINE_LIMIT, "a line of its transcript is over 8 MiB")
            try:
                line.decode()
            except UnicodeDecodeError:
                raise Unreadable("its transcript is not UTF-8") from None
            yield line


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
