"""Everything that the command line prints goes through here."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from omx.text import printable

if TYPE_CHECKING:
    from rich.status import Status

    from omx.report.results import Report
    from omx.report.text import Line

_STYLES: dict[str, dict[str, Any]] = {
    "heading": {"bold": True},
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warning": {"fg": "yellow"},
    "faint": {"dim": True},
}


def show(lines: Iterable[Line], *, err: bool = False, base: str | None = None) -> None:
    """Print lines as text, with the paths below `base` (by default the working directory) shortened."""
    from omx.report.text import tidy

    stream = sys.stderr if err else sys.stdout
    has_colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    cwd = base or (os.getcwd() if os.path.exists(".") and os.stat(".").st_nlink else None)
    styled = (
        typer.style(text, **_STYLES[tone]) if has_colour and tone in _STYLES else text
        for tone, text in tidy(lines, cwd)
    )
    if text := "\n".join(styled):
        typer.echo(text, err=err)


def show_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))


def finish(document: Any, lines: Iterable[Line], *, as_json: bool) -> NoReturn:
    """Print a report in the form that was asked for, and exit with its code."""
    if as_json:
        show_json(document.to_dict())
    else:
        show(lines)
    raise typer.Exit(getattr(document, "exit_code", 0))


def finish_report(report: Report, *, as_json: bool) -> NoReturn:
    from omx.report.text import report_lines

    finish(report, report_lines(report), as_json=as_json)


def remarks(document: Any) -> list[Line]:
    """The errors and notes of an undo or a resume, and then its summary."""
    errors: list[Line] = [("bad", f"✗ {error}") for error in document.errors]
    return [*errors, ("plain", document.summary), *(("warning", f"! {note}") for note in document.notes)]


def fail(message: str, code: int, *, as_json: bool) -> NoReturn:
    typer.echo(f"omx: {printable(message)}", err=True)
    if as_json:
        from omx.report.results import Report

        report = Report(errors=[message], dependencies_cleared=False, summary=message, exit_code=code)
        show_json(report.to_dict())
    sys.exit(code)


class ProgressLine:
    """One line on stderr that is rewritten while omx waits. It exists only on a terminal."""

    def __init__(self) -> None:
        self._status: Status | None = None

    def show(self, text: str) -> None:
        if not sys.stderr.isatty():
            return
        from rich.console import Console
        from rich.text import Text

        line = Text(printable(text))
        if self._status is None:
            self._status = Console(stderr=True).status(line)
            self._status.start()
        self._status.update(line)

    def close(self) -> None:
        if self._status:
            self._status.stop()
            self._status = None
