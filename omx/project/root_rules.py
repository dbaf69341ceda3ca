"""Follows the rules by which an adapter says that its host keeps state outside the project's folders."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, assert_never

from omx.adapter.fields import first
from omx.adapter.host import Adapter
from omx.adapter.records import Central, Home, Marker, Registry, Rule, Superproject, Variable
from omx.errors import Unreadable
from omx.project.search import Project
from omx.runtime import Runtime
from omx.system import documents, files, git
from omx.text import unique

# Who else keeps records in a root: nobody, neighbouring repositories, other checkouts of this
# project, or anyone.
SharedWith = Literal["none", "neighbours", "checkouts", "anyone"]


class Root(NamedTuple):
    path: Path
    state: Path
    base: Path  # the folder that the host works in
    shared_with: SharedWith = "none"
    other_project: Path | None = None  # set if the root is that of a project below this one, or a worktree's

    def holds(self, path: Path) -> bool:
        return path.parent == self.path or path.is_relative_to(self.state)


class RootRules:
    """Lists the places where one host may keep a project's state. They need not exist."""

    def __init__(self, runtime: Runtime, adapter: Adapter, project: Project) -> None:
        self.runtime, self.adapter, self.project = runtime, adapter, project
        self.warnings: list[str] = []

    def candidates(self, bases: list[Path]) -> list[Root]:
        roots = [self.beside(base) for base in dict.fromkeys(bases)]
        for rule in self.adapter.roots.also:
            # The first of two equal roots counts. The home folder's stays shared for a caller in it.
            roots = [*self._follow(rule), *roots] if isinstance(rule, Home) else [*roots, *self._follow(rule)]
        return roots

    def beside(self, folder: Path, shared_with: SharedWith = "none") -> Root:
        base = folder if shared_with == "none" else None
        return self._at(folder / self.adapter.roots.folder, shared_with, base)

    def _at(self, path: Path, shared_with: SharedWith, base: Path | None = None) -> Root:
        return Root(path, path / (self.adapter.roots.state or ""), base or self.project.top, shared_with)

    def _follow(self, rule: Rule) -> Iterator[Root]:
        match rule:
            case Superproject():
                if self.project.is_checkout:
                    yield self.beside(git.outermost(self.project.top))
            case Marker():
                if marker := self._marker():
                    yield self.beside(marker.parent, "neighbours")
            case Home():
                yield self.beside(self.runtime.home, "anyone")
            case Central():
                yield from self._central(rule)
            case Variable():
                yield from self._variable(rule)
            case Registry():
                yield from self._registry(rule)
            case _:
                assert_never(rule)

    def _marker(self) -> Path | None:
        """Find the nearest marker file below the home folder, unless markers are turned off."""
        for rule in self.adapter.roots.also:
            if not isinstance(rule, Marker) or self.runtime.env.get(rule.disabled_by or "") == "1":
                continue
            for folder in (self.project.cwd, *self.project.cwd.parents):
                if folder == self.runtime.home:
                    break
                if os.path.exists(folder / rule.file):
                    return folder / rule.file
        return None

    def _central(self, rule: Central) -> Iterator[Root]:
        folders = self._central_folders(rule)
        if not folders:
            return
        identities = self._identities()
        names, hashes = {name for name, _ in identities}, {digest for _, digest in identities}
        expected = list(map("-".join, identities)) or [rule.outside_git]
        for folder in folders:
            for entry in dict.fromkeys([*expected, *files.names(folder)]):
                name, _, digest = entry.rpartition("-")
                if (name, digest) in identities:
                    yield self._at(folder / entry, "checkouts")
                elif entry == rule.outside_git or name in names or digest in hashes:
                    # Only the name or only the hash matches, as after a change of origin. It may be
                    # another project's, so treat it as shared.
                    yield self._at(folder / entry, "anyone")

    def _identities(self) -> list[tuple[str, str]]:
        """List the names and hashes under which the host may file this project in a central folder."""
        identities = []
        if marker := self._marker():
            named = documents.peek(marker).get("id")
            name = _clean(named.strip()) if isinstance(named, str) else ""
            identities.append(_identity(name or marker.parent.name, name or str(marker.parent)))
        if self.project.is_checkout:
            primary = git.primary_of(self.project.top)
            identities.append(_identity(primary.name, git.origin(self.project.top) or str(primary)))
        return identities

    def _central_folders(self, rule: Central) -> list[Path]:
        """Read the rule's variable here, and in the settings files that set it for the hooks."""
        values = [self.runtime.env.get(rule.variable)]
        for file in files.expand_in(self.project.ancestry, rule.settings_files, self.runtime.env):
            try:
                values.append(first(documents.read_document(file), [f"env.{rule.variable}"]))
            except FileNotFoundError:
                continue
            except Unreadable as cause:
                self.warnings.append(f"{file} could set {rule.variable}, but was not read: {cause}.")
        named = [os.path.expanduser(value) for value in values if value and isinstance(value, str)]
        paths = (os.path.join(base, value) for value in named for base in self.project.ancestry)
        return unique(filter(None, map(files.absolute, paths)))

    def _variable(self, rule: Variable) -> Iterator[Root]:
        value = self.runtime.env.get(rule.variable, "").strip()
        if not value:
            return
        path = files.real(self.project.cwd / value)
        # A worker is handed its leader's root, where only its own session is its business.
        shared_with: SharedWith = "anyone" if self.runtime.worker_of(self.adapter) else "checkouts"
        if rule.names == "project":
            yield self.beside(path, shared_with)
            return
        state = path.parent.parent if rule.names == "team" else path
        if state.name == self.adapter.roots.state:
            yield Root(state.parent, state, self.project.top, shared_with)
        elif rule.names == "state":
            yield Root(state, state, self.project.top, shared_with)

    def _registry(self, rule: Registry) -> Iterator[Root]:
        folder = files.real(files.expand(rule.folder, self.runtime.env))
        for entry in _registry_entries(folder, rule):
            run = files.absolute(first(entry, rule.run))
            if run is None or not run.is_relative_to(folder):
                continue
            bases = (files.absolute(entry.get(field)) for field in rule.project)
            if base := next(filter(self.project.holds, bases), None):
                yield self._at(run / self.adapter.roots.folder, "none", base)


def _registry_entries(folder: Path, rule: Registry) -> Iterator[documents.Data]:
    for file in (file for pattern in rule.files for file in files.matching(folder, pattern)):
        with contextlib.suppress(OSError, Unreadable):
            content = files.read(file)
            for text in content.splitlines() if file.suffix == ".jsonl" else [content]:
                with contextlib.suppress(Unreadable):
                    yield documents.parse_json(text)


def _clean(name: str) -> str:
    """Replace odd characters as JavaScript does, where one outside the first plane counts twice."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: "__" if ord(match[0]) > 0xFFFF else "_", name)


def _identity(name: str, source: str) -> tuple[str, str]:
    return _clean(name), hashlib.sha256(os.fsencode(source)).hexdigest()[:16]
