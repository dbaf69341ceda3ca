"""Decides where the project around a folder begins and ends."""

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
    def around(cls, runtime: Runtime, cwd: Path, root_folder: str | None = None) -> "Project":
        """Return the checkout that `cwd` is in, or else the nearest folder that has a root of this name.

        The home folder holds other projects, so a folder below it is never taken for a part of it.
        """
        checkout = git.checkout_of(cwd)
        if checkout and checkout != runtime.home:
            return cls(checkout, cwd, runtime.home, is_checkout=True)
        for folder in (cwd, *cwd.parents):
            if root_folder is None or runtime.home.is_relative_to(folder):
                break
            if os.path.isdir(folder / root_folder):
                return cls(folder, cwd, runtime.home, is_checkout=False)
        return cls(cwd, cwd, runtime.home, is_checkout=False)

    @property
    def ancestry(self) -> list[Path]:
        """List the working directory and its parents, up to the top."""
        return [folder for folder in (self.cwd, *self.cwd.parents) if folder.is_relative_to(self.top)]

    @property
    def search_start(self) -> Path:
        """Return the folder below which omx looks for roots."""
        return self.top if self.is_checkout else self.cwd

    def holds(self, path: Path | None) -> bool:
        """Say whether a path is this project's. A submodule's is, and any other checkout's is not."""
        if path == self.top:
            return True
        if path is None or not path.is_relative_to(self.top):
            return False
        if path in self.ancestry:
            return True
        if not path.is_relative_to(self.search_start):
            return False
        if not self.is_checkout and self.home.is_relative_to(self.cwd):
            return False
        checkout = git.checkout_of(path)
        return checkout is None or self.top.is_relative_to(checkout) or git.outermost(checkout) == self.top
