"""The skill that is generated for a host, and the clients that load it."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from omx.adapter.base import Inside, Name, Table, placeholders
from omx.errors import UsageError
from omx.system import files

# The hook looks for a word in the raw payload, so JSON must have no reason to escape it.
Word = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9:_-]*$")]
UserPath = Annotated[str, Field(pattern=r"^(~|/|\$\{|[A-Za-z]:)")]


class Trigger(Table):
    """An event of the client, the fields of its payload, and the form of answer that the client obeys."""

    event: str
    answer: Literal["halt", "block", "deny", "stderr"]
    text: str = "prompt"
    arguments: str | None = None
    matcher: str | None = None


class Hook(Table):
    file: UserPath
    format: Literal["json-groups", "toml-tables"]
    prompt: Trigger
    takeovers: tuple[Trigger, ...] = ()
    session: str | None = None
    matches_prompt: bool = False
    disabled_by: str | None = None
    timeout: Annotated[int, Field(ge=20)] = 30


class Client(Table):
    name: Name
    title: str
    home: UserPath
    user_skills: UserPath
    project_skills: Inside
    hook: Hook | None = None


class Tools(Table):
    """The host's own state tools, which a model can use where omx cannot run."""

    list_active: str
    get_status: str
    read: str
    write: str
    clear: str
    prefix: str = ""
    load: str | None = None
    modes: tuple[Name, ...] | None = None
    overwritten: tuple[Name, ...] = ()
    marked_by_clear: tuple[Name, ...] = ()


class Skill(Table):
    stop_words: tuple[Word, ...] = ()
    replaces: Word | None = None
    session: str | None = None
    grant: Annotated[str, placeholders("command")] | None = None
    message_tool: str | None = None
    shell_denied_by: tuple[Name, ...] = ()
    legacy_examples: tuple[str, ...] = ()
    fallback: bool = False
    tools: Tools | None = None
    clients: tuple[Client, ...] = ()

    def named(self, name: str | None) -> list[Client]:
        """The client of this name, or every one."""
        if not self.clients:
            raise UsageError("The host's adapter has no [[skill.clients]], so there is nowhere to install.")
        found = [client for client in self.clients if name in (None, client.name)]
        if not found:
            valid = ", ".join(client.name for client in self.clients)
            raise UsageError(f"There is no client {name!r}. The clients are: {valid}.")
        return found

    def to_install(self, name: str | None, env: Mapping[str, str]) -> list[Client]:
        """The client of this name, or those that the user has, or else the first."""
        clients = self.named(name)
        return [each for each in clients if os.path.isdir(files.expand(each.home, env))] or clients[:1]


def required(skill: Skill | None, host: str) -> Skill:
    if skill is None:
        raise UsageError(f"The host {host!r} has no skill and no hook: its adapter has no [skill] table.")
    return skill
