"""The rules by which a host finds its state, beyond the project's own folders."""

from typing import Annotated, Literal

from omx.adapter.base import Fields, Inside, Table
from omx.system.tables import Rules


class Superproject(Table):
    """Inside a submodule, the root of the outermost superproject."""

    rule: Literal["superproject"]


class Marker(Table):
    """The root beside the nearest marker file, which several repositories share."""

    rule: Literal["marker"]
    file: Inside
    disabled_by: str | None = None


class Home(Table):
    """The root in the home folder, which unrelated projects share."""

    rule: Literal["home"]


class Central(Table):
    """`$variable/<name>-<hash>`, one root for each project, away from the project."""

    rule: Literal["central"]
    variable: str
    settings_files: tuple[str, ...] = ()
    outside_git: Inside


class Variable(Table):
    """The root that an environment variable points into."""

    rule: Literal["variable"]
    variable: str
    names: Literal["project", "state", "team"]


class Registry(Table):
    """The run folders that a registry lists for this project."""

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
