"""Puts a report into the form that a client obeys. This needs only the standard library."""

import json

_IN_PLACE = "omx has carried out this call in place of the skill. Pass its report on to the user."


def in_form(form: str | None, event: str, text: str) -> str:
    """Build the hook's output. If the form is not known, one answer serves for `halt` and for `block`."""
    halt = {"continue": False, "stopReason": text}
    block = {"decision": "block", "reason": text}
    match form:
        case "stderr":
            return text
        case "halt":
            return json.dumps(halt)
        case "block":
            return json.dumps(block)
        case "deny":
            decision = {"permissionDecision": "deny", "permissionDecisionReason": f"{_IN_PLACE}\n{text}"}
            return json.dumps({"hookSpecificOutput": {"hookEventName": event, **decision}})
    return json.dumps(halt | block)
