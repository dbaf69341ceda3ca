"""Finds, writes, checks and removes a skill's folder, without losing anything that the user put there."""

import contextlib
import itertools
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter.client import Client
from omx.adapter.host import Adapter
from omx.errors import OmxError, UsageError
from omx.install.ledger import FILE, Manifest, Writer, digest, digest_at, mode_for, read_manifest
from omx.install.skill_render import PROGRAM, SOURCE_LANGUAGE, render
from omx.results.install import Part, settle
from omx.runtime import Directory, working_directory
from omx.system import files, git

DEFAULT_NAME = "omx-cancel"  # the hosts' own installers overwrite a skill called cancel
_LONGEST_NAME = 64


def check_name(name: str | None) -> None:
    if name is None:
        return
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        rule = f"up to {_LONGEST_NAME} lowercase letters and digits, with single hyphens between them"
        raise UsageError(f"--name is {name!r}, but a skill's name is {rule}.")


def project_at(directory: Directory, home: Path) -> Path:
    """Return the top of the checkout, where clients look for a project's skills."""
    folder = working_directory(directory)
    checkout = git.checkout_of(folder)
    return checkout if checkout and checkout != home else folder


def skills_folder(client: Client, project: Path | None, env: Mapping[str, str]) -> Path:
    """Return the folder of the user's skills, or of a project's.

    A user's own symbolic link is followed. One that git tracks must not lead out of the project.
    """
    if project is None and client.user_skills:
        return files.real(files.expand(client.user_skills, env))
    if project is None or client.project_skills is None:
        raise OmxError("its adapter names no folder for these skills.")
    skills = project / client.project_skills
    for path in (skills, *skills.parents):
        leads_out = path.is_relative_to(project) and not files.real(path).is_relative_to(project)
        if leads_out and path.is_symlink() and git.may_track(path):
            raise OmxError(f"{path} is a symbolic link that git may track, so omx does not follow it.")
    return files.real(skills)


def installed_skills(folder: Path) -> dict[str, str]:
    """Map the name of each skill that omx has installed in this folder to its host."""
    hosts = {}
    for name in files.names(folder):
        if (folder / name).is_symlink():
            continue
        with contextlib.suppress(OmxError):
            manifest = read_manifest(folder / name)
            if manifest and manifest.name is None:  # one with a name was written by `render --out`
                hosts[name] = manifest.host
    return hosts


def default_names(client: Client, hosts: Sequence[str], installed: Mapping[str, str]) -> dict[str, str]:
    """Name each host's skill. The first gets the plain name, and the others add their host's to it."""
    names = {}
    plain = client.skill_name or DEFAULT_NAME
    holder = installed.get(plain)
    for host in hosts:
        longer = re.sub(r"-+", "-", f"{DEFAULT_NAME}-{host}"[:_LONGEST_NAME]).rstrip("-")
        if holder is None and installed.get(longer) != host:
            holder = host
        names[host] = plain if holder == host else longer
    return names


def own_program() -> str:
    """Return the command that starts this very omx, whatever the PATH of the shell that runs it."""
    script = Path(sysconfig.get_path("scripts"), PROGRAM)
    return shlex.join([str(script)] if script.is_file() else [sys.executable, "-P", "-m", "omx"])


class SkillFolder(NamedTuple):
    path: Path
    adapter: Adapter
    client: Client | None
    name: str
    program: str = PROGRAM
    is_export: bool = False  # the user chose the folder, and no client looks there

    def install(self, writer: Writer, part: Part, language: str | None, *, force: bool = False) -> None:
        """Write the skill or update it. By default it stays in the language that it is in."""
        part.host = self.adapter.name
        try:
            old = self._own_manifest()
        except OmxError as error:
            if self.path.is_symlink():
                raise
            if not force:
                raise OmxError(f"{error} {self._how_to_force()}") from None
            old = None
        language = language or (old.language if old else SOURCE_LANGUAGE)
        contents = self._render(language)
        written = old.files if old else {}

        is_changed = self._write_files(writer, part, contents, written, force=force)
        obsolete = {path: expected for path, expected in written.items() if path not in contents}
        for path in _remove_unedited(writer, self.path, obsolete):
            part.warnings.append(f"Kept {self.path / path}: it was edited.")
        new = self._manifest(language, contents)
        if new != old:
            writer.write(self.path / FILE, new.to_bytes(), 0o644)
        settle(part, self.path, is_changed=is_changed or new != old, is_removal=False)

    def check(self, part: Part, language: str | None) -> None:
        """Fail the part for each file that differs from what `install` would write now."""
        part.host, part.path = self.adapter.name, str(self.path)
        manifest = self._own_manifest()
        if manifest is None and not (self.is_export and self.path.is_dir()):
            raise OmxError(f"omx has written no skill in {self.path}")
        contents = self._render(language or (manifest.language if manifest else SOURCE_LANGUAGE))
        written = manifest.files if manifest else {}
        for path in dict.fromkeys([*contents, *written]):
            on_disk = digest_at(self.path / path)
            expected = digest(contents[path]) if path in contents else None
            if on_disk != expected:
                is_as_written = on_disk == written.get(path)
                fault = (
                    "is missing" if on_disk is None else "is out of date" if is_as_written else "was edited"
                )
                part.fail(f"{self.path / path} {fault}.")

    def _render(self, language: str) -> dict[str, bytes]:
        return render(self.adapter, self.client, self.name, language, self.program)

    def _manifest(self, language: str, contents: Mapping[str, bytes]) -> Manifest:
        hashes = {path: digest(content) for path, content in contents.items()}
        manifest = Manifest(format=1, host=self.adapter.name, language=language, files=hashes)
        if not self.is_export:
            return manifest
        return manifest.replace(name=self.name, client=self.client and self.client.name)

    def _own_manifest(self) -> Manifest | None:
        _check_direct(self.path)
        manifest = read_manifest(self.path)
        if manifest and manifest.host != self.adapter.name:
            raise OmxError(f"{self.path} holds the skill of the host {manifest.host!r}.")
        return manifest

    def _write_files(
        self,
        writer: Writer,
        part: Part,
        contents: Mapping[str, bytes],
        written: Mapping[str, str],
        *,
        force: bool,
    ) -> bool:
        """Write the files that differ. If the user has edited any of them, write none without `force`."""
        due, foreign = [], []
        for path, content in contents.items():
            _check_direct((self.path / path).parent)
            on_disk = digest_at(self.path / path)
            if on_disk != digest(content):
                due.append(path)
                if on_disk not in (None, written.get(path)):
                    foreign.append(path)
        if foreign and not force:
            raise OmxError(
                f"Nothing was written to {self.path}, since omx did not write this or it was edited: "
                f"{', '.join(foreign)}. {self._how_to_force()}"
            )
        for path in foreign:
            backup = _backup_name(self.path / path)
            writer.rename(self.path / path, backup)
            part.warnings.append(f"Your {path} is now {backup}")
        for path in due:
            writer.write(self.path / path, contents[path], mode_for(contents[path]))
        return bool(due)

    def _how_to_force(self) -> str:
        verb = "render --out" if self.is_export else "install"
        return f"`omx skill {verb}` with --host {self.adapter.name} --force writes anyway, and keeps a copy."


def uninstall(writer: Writer, part: Part, folder: Path, host: str) -> None:
    """Remove the files of a host's skill that are as omx wrote them."""
    part.host = host
    manifest = read_manifest(folder) if folder.is_dir() and not folder.is_symlink() else None
    if manifest is None:
        settle(part, folder, is_changed=False, is_removal=True)
        return
    if manifest.host != host:
        raise OmxError(f"{folder} holds the skill of the host {manifest.host!r}.")
    if kept := _remove_unedited(writer, folder, manifest.files):
        writer.write(folder / FILE, manifest.replace(files=kept).to_bytes(), 0o644)
        for path in kept:
            part.fail(f"Kept {folder / path}: it was edited. Delete it, and run the command again.")
        return
    writer.remove(folder / FILE)
    own = {FILE, *(Path(path).parts[0] for path in manifest.files)}
    if others := [name for name in files.names(folder) if name not in own]:
        part.warnings.append(f"Kept what omx did not write there: {', '.join(others)}")
    settle(part, folder, is_changed=True, is_removal=True)


def _remove_unedited(writer: Writer, folder: Path, written: Mapping[str, str]) -> dict[str, str]:
    """Remove each file that is still as omx wrote it, and return the others."""
    kept = {}
    for path, expected in written.items():
        on_disk = digest_at(folder / path)
        if on_disk and on_disk == expected:
            writer.remove(folder / path)
            # A project's skill may have come with a clone, so this machine has no record of its subfolders.
            for inner in Path(path).parents[:-1]:
                writer.remove_if_empty(folder / inner)
        elif on_disk is not None:
            kept[path] = expected
        writer.tidy((folder / path).parent)
    return kept


def _check_direct(folder: Path) -> None:
    """Refuse a link: plugins link their own skills into place, and a write would edit the plugin."""
    if folder.is_symlink():
        raise OmxError(f"{folder} is a symbolic link, so omx leaves it alone.")
    if folder.exists() and not folder.is_dir():
        raise OmxError(f"{folder} is not a folder.")


def _backup_name(file: Path) -> Path:
    names = (file.with_name(f"{file.name}.{number}.bak") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
