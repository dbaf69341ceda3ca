"""Reports as a few lines of text, each with the tone that a terminal may colour it in."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from omx.report.results import Action, Active, Choice, Report, TeamReport
from omx.text import count, duration, printable

Tone = Literal["plain", "heading", "good", "bad", "warning", "faint", "verbatim"]
Line = tuple[Tone, str]
_MOST = 20  # longer lists are summed up; --json has them whole


def tidy(lines: Iterable[Line], cwd: str | None = None) -> Iterator[Line]:
    """Safe for a terminal, with the paths below `cwd` shortened."""
    for tone, text in lines:
        is_deep = tone != "verbatim" and cwd and cwd != os.path.dirname(cwd)
        # A command has to work wherever it is pasted, so the path after its -C stays whole.
        head, option, tail = text.partition(" -C ")
        yield tone, printable((head.replace(f" {cwd}{os.sep}", " ") if is_deep else head) + option + tail)


def as_text(report: Report, cwd: str | None = None) -> str:
    return "\n".join(text for _, text in tidy(report_lines(report), cwd))


def report_lines(report: Report) -> Iterator[Line]:
    if report.choices:
        yield from choice_lines(report.summary, report.choices)
    if report.heading and (report.actions or report.teams or report.errors):
        yield "heading", report.heading + (" (dry run)" if report.dry_run else "")
    yield from _action_lines(report)
    for team in report.teams:
        yield from _team_lines(team, is_foreseen=report.dry_run)
    told = {action.message for action in report.actions}
    yield from (("bad", f"  ✗ {error}") for error in report.errors if error not in told)
    yield from (("warning", f"  ! {step}") for step in report.manual_steps)
    yield from (("faint", f"  · {note}") for note in report.notes)
    yield from (
        ("faint" if index and not report.legacy_cleanup_run else "plain", line)
        for index, line in enumerate(report.closing)
    )
    yield from _active_lines(report.still_active)
    if report.dry_run and not report.choices:
        yield "plain", "This was a dry run: nothing was changed."
    if report.undo_command:
        yield "plain", f"To take this back: {report.undo_command}"


def choice_lines(summary: str, choices: Sequence[Choice]) -> Iterator[Line]:
    yield "heading", summary
    for choice in choices:
        yield "plain", f"  {describe_choice(choice)}"
        yield "faint", f"    {choice.command}"


def describe_choice(choice: Choice) -> str:
    name = f"session {choice.session}" if choice.session else f"team {choice.team}"
    age = f"{duration(choice.age_seconds)} ago{', stale' if choice.stale else ''}"
    return f"{name}: {', '.join(choice.modes)} ({age})" + (f" {choice.task}" if choice.task else "")


def _action_lines(report: Report) -> Iterator[Line]:
    mark = "→" if report.dry_run else "✓"
    spoken = [action for action in report.actions if action.message]
    if sum(action.status == "done" for action in spoken) > _MOST:
        said = Counter(action.message for action in spoken if action.status == "done")
        yield from (("good", f"  {mark} {message} ({times} times)") for message, times in said.items())
        spoken = [action for action in spoken if action.status != "done"]
    for action in spoken:
        yield from _action(action, mark, shows_session=report.scope == "workspace")
    if report.legacy_cleanup_run and (
        tidied := sum(len(each.paths) for each in report.actions if not each.message)
    ):
        yield "good", f"  {mark} Cleared {count(tidied, 'more path')}."


def _action(action: Action, mark: str, *, shows_session: bool) -> Iterator[Line]:
    details = [*([f"session {action.session}"] if shows_session and action.session else []), *action.details]
    text = str(action.message) + (f" ({'; '.join(details)})" if details else "")
    if action.status == "done":
        yield "good", f"  {mark} {text}"
        yield from (("faint", f"    {note}") for note in action.notes)
    else:
        yield ("bad", f"  ✗ {text}") if action.status == "failed" else ("warning", f"  - {text}")


def _team_lines(team: TeamReport, *, is_foreseen: bool) -> Iterator[Line]:
    def answer(yes: bool) -> str:
        return "yes" if yes else "no"

    cleared = answer(team.state_cleared)
    if team.kind == "native":
        facts = [
            f"Graceful pass: {len(team.responded)}/{len(team.members)} members responded",
            f"Members signaled: {len(team.signaled)}. Unresponsive: {', '.join(team.unresponsive) or 'none'}",
            f"State cleared: {cleared}. Manual cleanup needed: {answer(team.manual_cleanup)}",
        ]
    else:
        exits = f". Graceful exits: {len(team.graceful_exits)}. Force killed: {len(team.force_killed)}"
        facts = [
            f"Workers signaled: {len(team.signaled)}{'' if is_foreseen else exits}",
            f"tmux session destroyed: {answer(team.tmux_session_destroyed)}. State cleaned up: {cleared}",
        ]
    yield "plain", f"  Team {team.name}"
    yield from (("plain", f"    {fact}") for fact in facts)


def _active_lines(active: Sequence[Active]) -> Iterator[Line]:
    grouped: dict[tuple[str | None, str], list[str]] = {}
    for each in active:
        grouped.setdefault((each.session, each.command), []).append(each.what)
    for (session, command), what in list(grouped.items())[:_MOST]:
        whose = f" in session {session}" if session else ""
        yield "warning", f"Still active{whose}: {', '.join(dict.fromkeys(what))}. To end it: {command}"
    if len(grouped) > _MOST:
        yield "warning", f"{len(grouped) - _MOST} more are still active. The status command lists them."
