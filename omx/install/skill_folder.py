"""Where a skill's folder is, and writing into it without losing what is there."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from omx.adapter.client import Client
from omx.errors import OmxError
from omx.install.created import Traces
from omx.install.skill_manifest import digest, digest_at
from omx.report.text import Line
from omx.runtime import working_directory
from omx.system import files, git


def project_at(directory: str | None) -> Path:
    """The top of the checkout, where clients look for a project's skills."""
    folder = working_directory(directory)
    checkout = git.checkout_of(folder)
    return checkout if checkout and checkout != files.real(Path.home()) else folder


def skill_folder(client: Client, name: str, project: Path | None) -> Path:
    """Links above the folder are the user's way to keep settings elsewhere, unless they came with a clone."""
    if client.user_skills is None or client.project_skills is None:
        raise OmxError("its adapter names no folder for skills.")
    if project is None:
        return files.real(files.expand(client.user_skills, os.environ)) / name
    skills = project / client.project_skills
    for path in (skills, *skills.parents):
        leads_out = path.is_relative_to(project) and not files.real(path).is_relative_to(project)
        if leads_out and path.is_symlink() and git.may_track(path):
            raise OmxError(f"{path} is a symbolic link that git may track, so omx does not follow it.")
    return files.real(skills) / name


def check_direct(folder: Path) -> None:
    """Plugins link their own skills into place, and a write through such a link would edit the plugin."""
    if folder.is_symlink():
        raise OmxError(f"{folder} is a symbolic link, so omx leaves it alone.")
    if folder.exists() and not folder.is_dir():
        raise OmxError(f"{folder} is not a folder.")


def write_files(
    folder: Path, contents: Mapping[str, bytes], known: Mapping[str, str], traces: Traces, *, force: bool
) -> Iterator[Line]:
    """`known` has the hashes of what omx wrote before. Anything else in the way is the user's."""
    for parent in {folder, *((folder / path).parent for path in contents)}:
        check_direct(parent)
    found = {path: digest_at(folder / path) for path in contents}
    due = [path for path, content in contents.items() if found[path] != digest(content)]
    foreign = [path for path in due if found[path] not in (None, known.get(path))]
    if foreign and not force:
        raise OmxError(
            f"Nothing was written to {folder}, since omx did not write this or it was edited: "
            f"{', '.join(foreign)}. --force replaces it, and keeps a copy."
        )
    for path in due:
        file = folder / path
        if path in foreign:
            yield "warning", f"! Your {path} is now {_set_aside(file)}"
        traces.make_room(file)
        files.replace(file, contents[path], 0o755 if contents[path].startswith(b"#!") else 0o644)


def _set_aside(file: Path) -> Path:
    names = (file.with_name(f"{file.name}.{number}.bak") for number in itertools.count(1))
    return file.rename(next(name for name in names if not os.path.lexists(name)))
