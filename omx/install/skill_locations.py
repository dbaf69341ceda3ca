"""Finds where a client looks for skills, and gives each host's skill a name of its own there."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from omx.adapter.client import Client
from omx.errors import OmxError, UsageError
from omx.install.skill_manifest import read_manifest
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
