"""Where omx was called, and what counts as this project."""

import os
from pathlib import Path
from typing import NamedTuple

from omx.runtime import Runtime
from omx.system import git


class Project(NamedTuple):
    top: Path
    cwd: Path
    home: Path
    is_checkout: bool

    @classmethod
    def around(cls, runtime: Runtime, cwd: Path, root_folder: str) -> "Project":
        """The checkout that the caller is in, or else the nearest folder that has a root.

        The home folder holds other projects, so it is never one that a folder below it is part of.
        """
        near = [folder for folder in (cwd, *cwd.parents) if not runtime.home.is_relative_to(folder)]
        if (checkout := git.checkout_of(cwd)) and checkout != runtime.home:
            return cls(checkout, cwd, runtime.home, is_checkout=True)
        top = next((folder for folder in near if os.path.isdir(folder / root_folder)), cwd)
        return cls(top, cwd, runtime.home, is_checkout=False)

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
