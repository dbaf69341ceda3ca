"""Installing, checking and uninstalling a skill, for each of a host's clients."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from omx.adapter.client import Client
from omx.adapter.host import Adapter
from omx.commands.options import load_adapters
from omx.errors import OmxError, explain
from omx.install.created import Traces, traces_in
from omx.install.skill_folder import check_direct, skill_folder, write_files
from omx.install.skill_manifest import FILE, Manifest, digest, digest_at, read_manifest, write_manifest
from omx.install.skill_render import SOURCE_LANGUAGE, check_language, check_name, render
from omx.install.targets import clients_named, installed_or_first
from omx.report.text import Line
from omx.settings import state_folder
from omx.system import files


@dataclass(frozen=True)
class Target:
    adapter: Adapter
    name: str
    client: str | None = None
    project: Path | None = None  # None for the user's own skills

    @property
    def clients(self) -> list[Client]:
        return clients_named(load_adapters(), self.adapter, self.client)

    @property
    def present(self) -> list[Client]:
        return installed_or_first(self.clients, os.environ)


def export(adapter: Adapter, name: str, language: str, out: Path, *, force: bool) -> Iterator[Line]:
    """Write the skill's files with no manifest, for a plugin to ship."""
    folder = files.real(out.parent) / out.name if out.name not in ("", "..") else files.real(out)
    yield from write_files(folder, render(adapter, name, language), {}, Traces(set()), force=force)
    yield "good", f"✓ The skill is in {folder}"
    if folder.name != name:
        yield "warning", f"! A client expects this skill in a folder named {name}."


def install(target: Target, language: str | None, *, force: bool) -> Iterator[Line]:
    """Without a language, a skill keeps the one that it was installed in."""

    def put(client: Client, folder: Path) -> Iterator[Line]:
        check_direct(folder)
        try:
            old = _own_manifest(target, folder)
        except OmxError as error:
            if not force:
                raise OmxError(f"{error} --force installs anyway.") from None
            old = None
        chosen = language or (old.language if old else SOURCE_LANGUAGE)
        contents, known = render(target.adapter, target.name, chosen), old.files if old else {}
        with traces_in(state_folder()) as traces:
            yield from write_files(folder, contents, known, traces, force=force)
            kept = _remove(folder, {path: known[path] for path in known.keys() - contents.keys()}, traces)
            hashes = {path: digest(content) for path, content in contents.items()}
            new = Manifest(format=1, host=target.adapter.name, language=chosen, files=hashes)
            if new != old:
                write_manifest(folder, new)
        yield from (("warning", f"! Kept {folder / path}: it was edited.") for path in kept)
        yield "good", f"✓ {client.title}: the skill ({chosen}) is in {folder}"

    check_language(language)
    return _each(target, target.present, put)


def check(target: Target, language: str | None) -> Iterator[Line]:
    """Compare with what `install` would write now."""

    def compare(client: Client, folder: Path) -> Iterator[Line]:
        check_direct(folder)
        if (manifest := _own_manifest(target, folder)) is None:
            raise OmxError(f"omx has installed no skill in {folder}")
        contents = render(target.adapter, target.name, language or manifest.language)
        drift = {}
        for path in dict.fromkeys([*contents, *manifest.files]):
            found = digest_at(folder / path)
            if found != (digest(contents[path]) if path in contents else None):
                is_own = found == manifest.files.get(path)
                drift[path] = "is missing" if found is None else "is out of date" if is_own else "was edited"
        yield from (("bad", f"✗ {client.title}: {folder / path} {how}.") for path, how in drift.items())
        if not drift:
            yield "good", f"✓ {client.title}: the skill ({manifest.language}) in {folder} is up to date."

    check_language(language)
    return _each(target, _installed(target) or target.present, compare)


def uninstall(target: Target) -> Iterator[Line]:
    def take(client: Client, folder: Path) -> Iterator[Line]:
        if folder.is_symlink() or not folder.is_dir() or not (manifest := _own_manifest(target, folder)):
            yield "plain", f"{client.title}: omx has installed no skill in {folder}"
            return
        with traces_in(state_folder()) as traces:
            if kept := _remove(folder, manifest.files, traces):
                write_manifest(folder, manifest.model_copy(update={"files": kept}))
                yield from (
                    ("bad", f"✗ {client.title}: kept {folder / path}: it was edited.") for path in kept
                )
                return
            (folder / FILE).unlink()
            traces.tidy(folder)
        yield "good", f"✓ {client.title}: the skill was removed from {folder}"
        if others := files.names(folder):
            yield "warning", f"! Kept what omx did not write there: {', '.join(others)}"

    return _each(target, _installed(target) or target.present, take)


def _each(
    target: Target, clients: Sequence[Client], act: Callable[[Client, Path], Iterator[Line]]
) -> Iterator[Line]:
    """What fails for one client does not hold up the next."""
    check_name(target.name)
    for client in clients:
        try:
            yield from act(client, skill_folder(client, target.name, target.project))
        except (OmxError, OSError) as error:
            yield "bad", f"✗ {client.title}: {explain(error)}"


def _installed(target: Target) -> list[Client]:
    check_name(target.name)
    manifests = ((each, skill_folder(each, target.name, target.project) / FILE) for each in target.clients)
    return [client for client, manifest in manifests if os.path.lexists(manifest)]


def _own_manifest(target: Target, folder: Path) -> Manifest | None:
    manifest = read_manifest(folder)
    if manifest and manifest.host != target.adapter.name:
        raise OmxError(f"{folder} holds the skill of the host {manifest.host!r}.")
    return manifest


def _remove(folder: Path, written: Mapping[str, str], traces: Traces) -> dict[str, str]:
    """Remove each file that is still as omx wrote it, and return the others."""
    kept = {}
    for path, expected in written.items():
        found = digest_at(folder / path)
        if found and found == expected:
            (folder / path).unlink()
        elif found is not None:
            kept[path] = expected
        # The traces are this machine's, while a project's skill may have come with a clone.
        for inner in Path(path).parents[:-1] if found == expected else ():
            with contextlib.suppress(OSError):
                (folder / inner).rmdir()
        traces.tidy((folder / path).parent)
    return kept
