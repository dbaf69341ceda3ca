"""Every root that a host may use for this workspace."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, assert_never

from omx.adapter import roots as rules
from omx.adapter.host import Adapter
from omx.errors import Unreadable
from omx.observe.fields import first
from omx.observe.project import Project
from omx.observe.search import Search, search_below
from omx.runtime import Runtime
from omx.system import documents, files, git

# Who else keeps records in a root: nobody, neighbouring repositories, other checkouts of this
# project, or anyone.
SharedWith = Literal["none", "neighbours", "checkouts", "anyone"]


class Root(NamedTuple):
    path: Path
    state: Path
    base: Path  # the folder that the host works in
    shared_with: SharedWith = "none"

    def holds(self, path: Path) -> bool:
        return path.parent == self.path or path.is_relative_to(self.state)


class HostRoots(NamedTuple):
    """One host's view of the project."""

    adapter: Adapter
    project: Project
    roots: tuple[Root, ...]
    preferred: Root  # where the host would start new state; it need not exist
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()

    def contains(self, folder: Path | None) -> bool:
        """Whether a folder is the project's, or a team's worktree inside one of its roots."""
        return self.root_at(folder) is not None or self.project.holds(folder)

    def root_at(self, folder: Path | None) -> Root | None:
        """The root that something working in this folder belongs to."""
        if folder is None:
            return None
        for root in self.roots:
            if root.shared_with == "none" and folder.is_relative_to(root.path):
                return root  # a team's worktree
        if not self.project.holds(folder):
            return None
        above = [root for root in self.roots if folder.is_relative_to(root.base)]
        return max(above, key=lambda root: len(root.base.parts), default=None)


def find_roots(runtime: Runtime, cwd: Path, adapters: Sequence[Adapter]) -> list[HostRoots]:
    names = {Path(adapter.roots.folder).parts[0] for adapter in adapters}
    searches: dict[Path | None, Search] = {None: Search([])}
    all_roots = []
    for adapter in adapters:
        project = Project.around(runtime, cwd, adapter.roots.folder)
        if (extent := project.extent) is not None and extent not in searches:
            searches[extent] = search_below(runtime, extent, names)
        all_roots.append(_Finder(runtime, adapter, project).host_roots(searches[extent]))
    return all_roots


class _Finder:
    def __init__(self, runtime: Runtime, adapter: Adapter, project: Project) -> None:
        self.runtime, self.adapter, self.project = runtime, adapter, project
        self.notes: list[str] = []

    def host_roots(self, below: Search) -> HostRoots:
        bases = dict.fromkeys([*self.project.ancestry, *(path.parent for path in below.found)])
        candidates = [self._beside(base) for base in bases]
        for rule in self.adapter.roots.also:
            found = list(self._follow(rule))
            # The home root stays shared when the caller stands in the home folder.
            candidates = found + candidates if isinstance(rule, rules.Home) else candidates + found
        roots: dict[Path, Root] = {}
        errors = []
        for root in candidates:
            if not os.path.isdir(root.path):
                continue
            path = files.real(root.path)
            state = path / root.state.relative_to(root.path)
            if root.path.is_symlink() and not self._may_follow(root.path):
                errors.append(
                    f"{root.path} is a symbolic link that git may track, so omx does not follow it."
                )
            elif files.real(state) != state:
                errors.append(f"{state} is a symbolic link, so omx does not follow it.")
            else:
                roots.setdefault(state, Root(path, state, root.base, root.shared_with))
        notes = [*self.notes, *filter(None, [below.note])]
        ordered = sorted(roots.values(), key=lambda root: root.shared_with == "anyone")
        return HostRoots(
            self.adapter,
            self.project,
            tuple(ordered),
            self._preferred(candidates),
            tuple(notes),
            tuple(errors),
        )

    def _preferred(self, candidates: Sequence[Root]) -> Root:
        """A root that was configured, else outside git a shared one, else the project's own."""
        shared = (
            [] if self.project.is_checkout else [each for each in candidates if each.shared_with == "anyone"]
        )
        configured = [
            each for kind in ("checkouts", "neighbours") for each in candidates if each.shared_with == kind
        ]
        return [*configured, *reversed(shared), self._beside(self.project.top)][0]

    def _may_follow(self, link: Path) -> bool:
        """A link that came with a clone could point anywhere. One in the home folder is the user's."""
        return link.parent == self.runtime.home or not git.may_track(link)

    def _at(self, path: Path, base: Path, shared_with: SharedWith) -> Root:
        return Root(path, path / (self.adapter.roots.state or ""), base, shared_with)

    def _beside(self, folder: Path, shared_with: SharedWith = "none") -> Root:
        base = folder if shared_with == "none" else self.project.top
        return self._at(folder / self.adapter.roots.folder, base, shared_with)

    def _follow(self, rule: rules.Rule) -> Iterator[Root]:
        match rule:
            case rules.Superproject():
                if self.project.is_checkout:
                    yield self._beside(git.outermost(self.project.top))
            case rules.Marker():
                if marker := self._marker():
                    yield self._beside(marker.parent, "neighbours")
            case rules.Home():
                yield self._beside(self.runtime.home, "anyone")
            case rules.Central():
                yield from self._central(rule)
            case rules.Variable():
                yield from self._variable(rule)
            case rules.Registry():
                yield from self._registry(rule)
            case _:
                assert_never(rule)

    def _marker(self) -> Path | None:
        rule = next((rule for rule in self.adapter.roots.also if isinstance(rule, rules.Marker)), None)
        if rule is None or self.runtime.env.get(rule.disabled_by or "") == "1":
            return None
        for folder in (self.project.cwd, *self.project.cwd.parents):
            if folder == self.runtime.home:
                break
            if os.path.exists(folder / rule.file):
                return folder / rule.file
        return None

    def _central(self, rule: rules.Central) -> Iterator[Root]:
        folders = self._central_folders(rule)
        if not folders:
            return
        top = self.project.top
        identities = []
        if marker := self._marker():
            named = documents.peek(marker).get("id")
            name = _clean(named.strip()) if isinstance(named, str) else ""
            identities.append(_identity(name or marker.parent.name, name or str(marker.parent)))
        if self.project.is_checkout:
            primary = git.primary_of(top)
            identities.append(_identity(primary.name, git.origin(top) or str(primary)))
        expected = ["-".join(each) for each in identities] or [rule.outside_git]
        for folder in folders:
            for entry in dict.fromkeys([*expected, *files.names(folder)]):
                name, _, digest = entry.rpartition("-")
                if (name, digest) in identities:
                    yield self._at(folder / entry, top, "checkouts")
                # Half an id is a submodule's subfolder, a changed origin, or a host that saw no git.
                elif entry == rule.outside_git or any(name == n or digest == d for n, d in identities):
                    yield self._at(folder / entry, top, "anyone")

    def _central_folders(self, rule: rules.Central) -> list[Path]:
        """The variable's value here, and in the settings files from which the client gives it to hooks."""
        values = [self.runtime.env.get(rule.variable)]
        paths = (files.expand(name, self.runtime.env) for name in rule.settings_files)
        for file in dict.fromkeys(folder / path for path in paths for folder in self.project.ancestry):
            try:
                values.append(first(documents.read_document(file), [f"env.{rule.variable}"]))
            except FileNotFoundError:
                continue
            except Unreadable as cause:
                self.notes.append(f"{file} could set {rule.variable}, but was not read: {cause}.")
        texts = (os.path.expanduser(value) for value in values if value and isinstance(value, str))
        found = (files.absolute(os.path.join(base, text)) for text in texts for base in self.project.ancestry)
        return [folder for folder in dict.fromkeys(found) if folder]

    def _variable(self, rule: rules.Variable) -> Iterator[Root]:
        if not (value := self.runtime.env.get(rule.variable, "").strip()):
            return
        path = files.real(self.project.cwd / value)
        # A worker is handed its leader's root, where only its own session is its business.
        shared_with: SharedWith = "anyone" if self.runtime.worker_of(self.adapter) else "checkouts"
        if rule.names == "project":
            yield self._beside(path, shared_with)
        else:
            state = path.parent.parent if rule.names == "team" else path
            is_usual = state.name == self.adapter.roots.state
            if is_usual or rule.names == "state":
                yield Root(state.parent if is_usual else state, state, self.project.top, shared_with)

    def _registry(self, rule: rules.Registry) -> Iterator[Root]:
        folder = files.real(files.expand(rule.folder, self.runtime.env))
        for file in (file for pattern in rule.files for file in files.matching(folder, pattern)):
            for entry in _registry_entries(file):
                run = files.absolute(first(entry, rule.run))
                projects = (files.absolute(entry.get(field)) for field in rule.project)
                base = next((project for project in projects if self.project.holds(project)), None)
                if base and run and run.is_relative_to(folder):
                    yield self._at(run / self.adapter.roots.folder, base, "none")


def _registry_entries(file: Path) -> Iterator[documents.Data]:
    with contextlib.suppress(OSError, Unreadable):
        raw = files.read(file)
        for text in raw.splitlines() if file.suffix == ".jsonl" else [raw]:
            with contextlib.suppress(Unreadable):
                yield documents.parse_json(text)


def _clean(name: str) -> str:
    """As JavaScript does it, where a character outside the first plane counts twice."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: "__" if ord(match[0]) > 0xFFFF else "_", name)


def _identity(name: str, source: str) -> tuple[str, str]:
    return _clean(name), hashlib.sha256(os.fsencode(source)).hexdigest()[:16]
