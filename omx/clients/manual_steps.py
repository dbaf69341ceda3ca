"""Words the manual steps that are the same for every client."""

from omx.clients.protocol import Session
from omx.system import visibility


def step_without_terminal(session: Session) -> str | None:
    """Tell the user how to stop a hidden or a headless session. Any other needs its client's own keys."""
    if session.state == "unknown":
        return f"Run the command in a terminal, since {visibility.IN_SANDBOX}."
    if session.is_headless and session.process:
        return f"End it with: kill -KILL {session.process.pid}"
    return None
