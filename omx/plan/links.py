"""Which modes of one session are linked, and the order in which they end."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from omx.adapter.host import Adapter
from omx.adapter.modes import Link
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.teams.config import Team


@dataclass
class SessionMode:
    """All that one session has of one mode. It can have a copy in every root."""

    records: list[Record] = field(default_factory=list)
    teams: list[Team] = field(default_factory=list)

    @property
    def live(self) -> list[Record]:
        return [record for record in self.records if record.live]

    @property
    def is_live(self) -> bool:
        return bool(self.live or self.teams)


def links_between(adapter: Adapter, session_modes: Mapping[str, SessionMode]) -> list[Link]:
    """The links that count. Only a live record can state or deny one."""
    nested = adapter.records.nested

    def flags(session_mode: SessionMode, name: str | None) -> list[bool | None]:
        return (
            [fields.flag(fields.first(each.data, [name], nested)) for each in session_mode.live]
            if name
            else []
        )

    found: list[Link] = []
    for link in adapter.links:
        if link.parent not in session_modes or link.child not in session_modes:
            continue
        parent, child = session_modes[link.parent], session_modes[link.child]
        said = flags(parent, link.parent_flag) + flags(child, link.child_flag)
        named = (fields.first(each.data, [link.parent_names or ""], nested) for each in parent.live)
        marked = any(mark in each.data for each in parent.live for mark in link.implied_by)
        is_stated = True in said or link.child in named or marked or (link.implied and parent.is_live)
        carriers = (each for each in found if (each.parent, each.child) == (link.parent, link.through))
        is_carried = link.through is None or any(session_modes[each.child].is_live for each in carriers)
        if is_stated and False not in said and is_carried:
            found.append(link)
    return found


def with_linked(named: Collection[str], links: Sequence[Link]) -> set[str]:
    """These modes and all that they take along."""
    wanted = set(named)
    edges = [(link.parent, link.child) for link in links]
    edges += [(link.child, link.parent) for link in links if link.mutual]
    while more := {to for start, to in edges if start in wanted} - wanted:
        wanted |= more
    return wanted


def in_order(adapter: Adapter, wanted: Collection[str], links: Sequence[Link]) -> list[str]:
    """The adapter's order, except that a mode follows right behind those that it is linked from."""
    places = {mode.name: mode.rank for mode in adapter.modes}
    ordered: list[str] = []
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name in wanted and name not in seen:
            seen.add(name)
            for link in (link for link in links if link.child == name):
                visit(link.parent)
            ordered.append(name)
            for link in (link for link in links if link.parent == name):
                visit(link.child)

    for name in (*places, *sorted(wanted)):  # modes that the adapter does not know come after its own
        visit(name)
    return sorted(ordered, key=lambda name: places.get(name, 1))
