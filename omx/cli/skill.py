from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer

from omx.cli.common import Directory, OneHost, examples, new_app
from omx.cli.output import show
from omx.commands.options import load_adapters
from omx.errors import UsageError
from omx.install import skill as skills
from omx.install.skill_folder import project_at
from omx.install.skill_render import SOURCE_LANGUAGE, check_language, languages
from omx.install.skill_render import render as render_skill
from omx.report.text import Line

app = new_app("Generate a host's cancel skill from its adapter, and install it.")
_NAME = "omx-cancel"  # the hosts' own installers overwrite a skill called cancel

Name = Annotated[str, typer.Option("--name", metavar="NAME", help="The skill's name, and its folder's.")]
Language = Annotated[
    str | None,
    typer.Option(
        "--lang", metavar="|".join(languages()), help="By default the installed language, or else English."
    ),
]
Client = Annotated[
    str | None,
    typer.Option("--client", metavar="CLIENT", help="Only this client. By default those that you have."),
]
Scope = Annotated[
    Literal["user", "project"], typer.Option("--scope", help="For all your projects, or for this one.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace files that you wrote or edited, and keep a copy of each.")
]


def conclude(lines: Iterable[Line]) -> NoReturn:
    """Print each line as it comes, and exit 1 if one of them is bad news."""
    failed = False
    for line in lines:
        show([line])
        failed |= line[0] == "bad"
    raise typer.Exit(int(failed))


@app.command(
    epilog=examples(
        "omx skill render --host claude", "omx skill render --host kimi --lang zh --out omx-cancel"
    )
)
def render(
    host: OneHost,
    language: Language = None,
    name: Name = _NAME,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write every file of the skill into this folder.")
    ] = None,
    force: Force = False,
) -> None:
    """Print SKILL.md, or write the whole skill to a folder."""
    adapter, language = load_adapters().get(host), SOURCE_LANGUAGE if language is None else language
    if out == "":
        raise UsageError("--out is empty.")
    if out is not None:
        conclude(skills.export(adapter, name, language, Path(out).expanduser(), force=force))
    typer.echo(render_skill(adapter, name, language)["SKILL.md"], nl=False)


@app.command(
    epilog=examples(
        "omx skill install --host claude", "omx skill install --host kimi --scope project --lang zh"
    )
)
def install(
    host: OneHost,
    language: Language = None,
    scope: Scope = "user",
    client: Client = None,
    name: Name = _NAME,
    force: Force = False,
    directory: Directory = None,
) -> None:
    """Write the skill where the host's clients look for it, or bring it up to date."""
    conclude(skills.install(_target(host, name, client, scope, directory), language, force=force))


@app.command(epilog=examples("omx skill check --host claude"))
def check(
    host: OneHost,
    language: Language = None,
    scope: Scope = "user",
    client: Client = None,
    name: Name = _NAME,
    directory: Directory = None,
) -> None:
    """Exit 1 if the installed skill is missing, edited or out of date."""
    conclude(skills.check(_target(host, name, client, scope, directory), language))


@app.command(epilog=examples("omx skill uninstall --host claude"))
def uninstall(
    host: OneHost,
    language: Annotated[str | None, typer.Option("--lang", hidden=True)] = None,
    scope: Scope = "user",
    client: Client = None,
    name: Name = _NAME,
    directory: Directory = None,
) -> None:
    """Remove what install wrote. Files that you edited or added stay."""
    check_language(language)  # accepted so that install's own options undo it
    conclude(skills.uninstall(_target(host, name, client, scope, directory)))


def _target(host: str, name: str, client: str | None, scope: str, directory: str | None) -> skills.Target:
    if directory is not None and scope != "project":
        raise UsageError("-C names a project, so it needs --scope project.")
    project = project_at(directory) if scope == "project" else None
    return skills.Target(load_adapters().get(host), name, client, project)
