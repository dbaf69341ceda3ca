"""Where omx was called, and what counts as this project."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from omx.adapter.catalog import Catalog
from omx.adapter.schema import Adapter
from omx.settings import Settings
from omx.system import git
from omx.system.clock import Clock

Progress = Callable[[str], None]


def no_progress(text: str) -> None:
    """For callers that show none."""


class Site(NamedTuple):
    """All that a call depends on besides its request and the files."""

    cwd: Path
    home: Path
    env: Mapping[str, str]
    settings: Settings
    catalog: Catalog
    clock: Clock
    progress: Progress

    def worker_of(self, adapter: Adapter) -> str | None:
        """The team that the caller is a worker of, if it is one."""
        variables = adapter.teams.tmux.worker_variables if adapter.teams.tmux else ()
        return next((self.env[name].partition("/")[0] for name in variables if self.env.get(name)), None)


class Project(NamedTuple):
    top: Path
    cwd: Path
    home: Path
    is_checkout: bool

    @classmethod
    def around(cls, site: Site, root_folder: str) -> "Project":
        """The checkout that the caller is in, or else the nearest folder that has a root.

        The home folder holds other projects, so it is never one that a folder below it is part of.
        """
        near = [folder for folder in (site.cwd, *site.cwd.parents) if not site.home.is_relative_to(folder)]
        if (checkout := git.checkout_of(site.cwd)) and checkout != site.home:
            return cls(checkout, site.cwd, site.home, is_checkout=True)
        top = next((folder for folder in near if os.path.isdir(folder / root_folder)), site.cwd)
        return cls(top, site.cwd, site.home, is_checkout=False)

    @property
    def ancestry(self) -> list[Path]:
        """The working directory and its parents, up to the top."""
        return [folder for folder in (self.cwd, *self.cwd.parents) if folder.is_relative_to(self.top)]

    @property
    def extent(self) -> Path | None:
        """The folder below which everything is this project's, other checkouts aside."""
        if self.is_checkout:
            return self.top
        return None if self.home.is_relative_to(self.cwd) else self.cwd

    def holds(self, path: Path | None) -> bool:
        if path is None or not path.is_relative_to(self.top):
            return False
        if path in self.ancestry:
            return True
        if self.extent is None or not path.is_relative_to(self.extent):
            return False
        checkout = git.checkout_of(path)
        return checkout is None or self.top.is_relative_to(checkout) or git.outermost(checkout) == self.top
