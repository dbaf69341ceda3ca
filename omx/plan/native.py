"""What can truthfully be said of a native team, whose members only their lead can ask to stop."""

from omx.observe.teams.native import NativeTeam
from omx.plan.request import Request
from omx.plan.steps import NativeOutcome
from omx.text import count


def native_outcome(team: NativeTeam, request: Request) -> NativeOutcome:
    signaled = tuple(dict.fromkeys([*request.responded, *request.unresponsive]))
    members = tuple(dict.fromkeys([*team.members, *team.listed, *signaled]))
    responded = tuple(name for name in signaled if name not in request.unresponsive)
    unconfirmed = [name for name in members if name not in responded]
    if (unnamed := team.size - len(members)) > 0:
        unconfirmed.append(count(unnamed, "unnamed member"))
    where = f"the lead's conversation (see {team.config})" if team.config else "the lead's conversation"
    cleanup = (
        f"No shutdown is confirmed for {', '.join(unconfirmed)} of team {team.name}. Stop them from {where}."
    )
    return NativeOutcome(
        name=team.name,
        members=members,
        signaled=signaled,
        responded=responded,
        unresponsive=tuple(name for name in signaled if name not in responded),
        cleanup=cleanup if unconfirmed else None,
    )


def unconfirmed_error(team: NativeTeam, request: Request) -> str | None:
    responded = native_outcome(team, request).responded
    running = [name for name in team.listed if name not in responded]
    if running and not team.lead_exited:
        return f"The client still lists {', '.join(running)} in team {team.name}, under a living lead."
    return None
