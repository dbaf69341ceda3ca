"""Defines the rules by which a host finds its state, beyond the project's own folders."""

from typing import Annotated, Literal

from omx.adapter.base import Fields, Inside, Table
from omx.system.tables import Rules


class Superproject(Table):
    """Adds, inside a submodule, the root of the outermost superproject."""

    rule: Literal["superproject"]


class Marker(Table):
    """Adds the root beside the nearest marker file, which several repositories share."""

    rule: Literal["marker"]
    file: Inside
    disabled_by: str | None = None


class Home(Table):
    """Adds the root in the home folder, which unrelated projects share."""

    rule: Literal["home"]


class Central(Table):
    """Adds the project's root in a central folder, which is `$variable/<name>-<hash>`."""

    rule: Literal["central"]
    variable: str
    settings_files: tuple[str, ...] = ()
    outside_git: Inside


class Variable(Table):
    """Adds the root that an environment variable points into."""

    rule: Literal["variable"]
    variable: str
    names: Literal["project", "state", "team"]


class Registry(Table):
    """Adds a root in each of the run folders that a registry lists for this project."""

    rule: Literal["registry"]
    folder: str
    files: tuple[Inside, ...]
    project: Fields
    run: Fields


Rule = Superproject | Marker | Home | Central | Variable | Registry


class Roots(Table):
    folder: Inside
    state: Inside | None = None
    also: tuple[Annotated[Rule, Rules(discriminator="rule")], ...] = ()
