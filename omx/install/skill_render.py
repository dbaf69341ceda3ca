"""From an adapter and the templates to the files of a skill."""

from __future__ import annotations

import re
import shlex
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from omx.adapter.host import Adapter
from omx.adapter.skill import Skill
from omx.bundled import bundled
from omx.commands.options import load_adapters
from omx.errors import UsageError
from omx.install.targets import skill_of
from omx.settings import Settings

if TYPE_CHECKING:
    from jinja2 import Environment

SOURCE_LANGUAGE = "en"
_SPACE_AFTER_WIDE_STOP = re.compile(r"(?<=。) (?=[^|])")  # templates join sentences with a space
_PROGRAM = "omx-cli"  # another plugin installs a program called omx


def languages() -> list[str]:
    return [SOURCE_LANGUAGE, *sorted(path.stem for path in (bundled("templates") / "locale").glob("*.po"))]


def check_language(language: str | None) -> None:
    if language is not None and language not in languages():
        raise UsageError(f"There is no language {language!r}. The languages are: {', '.join(languages())}.")


def check_name(name: str) -> None:
    if len(name) > 64 or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        rule = "up to 64 lowercase letters and digits, with single hyphens between them"
        raise UsageError(f"--name is {name!r}, but a skill's name is {rule}.")


def render(adapter: Adapter, name: str, language: str) -> dict[str, bytes]:
    """Each file of the skill, by its path in the skill's folder."""
    skill = skill_of(adapter)
    for client in load_adapters().clients_of(adapter)[:1]:
        own = {"session": skill.session or client.skill_session, "grant": skill.grant or client.skill_grant}
        skill = skill.model_copy(update=own | {"clients": (client,)})
    check_name(name)
    check_language(language)
    wanted = {
        "SKILL.md": True,
        "references/usage.md": True,
        "references/modes.md": True,
        "references/teams.md": bool(adapter.teams.tmux or adapter.teams.native),
        "references/recovery.md": True,
        "scripts/fallback.sh": skill.fallback,
    }
    environment, facts = _environment(language), _facts(adapter, skill, name)
    return {
        path: _SPACE_AFTER_WIDE_STOP.sub("", environment.get_template(f"{path}.jinja").render(facts)).encode()
        for path, is_wanted in wanted.items()
        if is_wanted
    }


def _facts(adapter: Adapter, skill: Skill, name: str) -> dict[str, object]:
    modes = sorted(adapter.modes, key=lambda mode: mode.rank)
    sides = [file for mode in modes for file in mode.side_files]
    legacy = [
        file
        for file in dict.fromkeys(
            [
                *(adapter.file_of(mode.name) for mode in modes if not mode.audit),
                *sides,
                *skill.legacy_examples,
            ]
        )
        if any(fnmatchcase(file, pattern) for pattern in adapter.reset.legacy)
        and not any(fnmatchcase(file, pattern) for pattern in adapter.reset.keep)
    ]
    return {
        "name": name,
        "program": _PROGRAM,
        "host": adapter,
        "skill": skill,
        "modes": modes,
        "plain_modes": [
            mode
            for mode in modes
            if mode.treatment == "remove"
            and not (mode.team or mode.workbench or mode.entries or mode.exemption)
        ],
        "guards": [mode.name for mode in modes if mode.name in skill.shell_denied_by],
        "state": "/".join(filter(None, [adapter.roots.folder, adapter.roots.state])),
        "legacy_files": legacy,
        "defaults": Settings.model_construct(),  # not the user's, or a skill would differ between machines
    }


def _environment(language: str) -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(bundled("templates")),
        undefined=StrictUndefined,
        extensions=["jinja2.ext.i18n"],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    environment.filters |= {"code": _code, "codes": _codes, "shell": shlex.quote, "number": "{:g}".format}
    messages = _messages(language)
    environment.install_gettext_callables(  # type: ignore[attr-defined]
        lambda text: messages.get(text, text), None, newstyle=True
    )
    return environment


def _messages(language: str) -> dict[object, object]:
    if language == SOURCE_LANGUAGE:
        return {}
    from babel.messages.pofile import read_po

    with (bundled("templates") / "locale" / f"{language}.po").open("rb") as file:
        return {each.id: each.string for each in read_po(file) if each.string and not each.fuzzy}


def _code(text: str) -> str:
    """Markdown for literal text."""
    line = " ".join(text.split())
    return f"`` {line} ``" if "`" in line else f"`{line}`"


def _codes(texts: list[str]) -> str:
    return ", ".join(map(_code, texts))
