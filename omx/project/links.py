"""Works out which modes of one session are linked, and the order in which they end."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from omx.adapter import fields
from omx.adapter.host import Adapter
from omx.adapter.modes import Link
from omx.project.records import Record
from omx.project.teams import Team


class SessionMode(Struct):
    """Holds all that one session has of one mode. There can be a copy of the record in every root."""

    records: list[Record] = []
    teams: list[Team] = []

    @property
    def live(self) -> list[Record]:
        return [record for record in self.records if record.live]

    @property
    def is_live(self) -> bool:
        return bool(self.live or self.teams)


def links_between(adapter: Adapter, session_modes: Mapping[str, SessionMode]) -> list[Link]:
    """Return the links that count. Only a live record can state or deny one."""
    links: list[Link] = []
    for link in adapter.links:
        if link.parent not in session_modes or link.child not in session_modes:
            continue
        has_way = any((earlier.parent, earlier.child) == (link.parent, link.through) for earlier in links)
        if link.through and not (has_way and session_modes[link.through].is_live):
            continue
        parent, child = session_modes[link.parent], session_modes[link.child]
        flags = _flags(adapter, parent, link.parent_flag) + _flags(adapter, child, link.child_flag)
        if False not in flags and (True in flags or _is_implied(adapter, link, parent)):
            links.append(link)
    return links


def _flags(adapter: Adapter, session_mode: SessionMode, name: str | None) -> list[bool | None]:
    """Return what each live record says in the field of this name."""
    if name is None:
        return []
    nested = adapter.records.nested
    return [fields.flag(fields.first(record.data, [name], nested)) for record in session_mode.live]


def _is_implied(adapter: Adapter, link: Link, parent: SessionMode) -> bool:
    """Say whether the parent states the link in another way than by a flag."""
    names, nested = [link.parent_names] if link.parent_names else [], adapter.records.nested
    return (link.implied and parent.is_live) or any(
        not record.data.keys().isdisjoint(link.implied_by)
        or fields.first(record.data, names, nested) == link.child
        for record in parent.live
    )


def with_linked(named: Collection[str], links: Sequence[Link]) -> set[str]:
    """Return these modes and all that they take along."""
    pairs = [(link.parent, link.child) for link in links]
    pairs += [(link.child, link.parent) for link in links if link.mutual]
    wanted = list(named)
    for name in wanted:
        wanted += {other for one, other in pairs if one == name and other not in wanted}
    return set(wanted)


def in_order(adapter: Adapter, wanted: Collection[str], links: Sequence[Link]) -> list[str]:
    """Sort modes as the adapter lists them, except that each comes right after the modes that it follows."""
    ranks = {mode.name: mode.rank for mode in adapter.modes}
    ordered: list[str] = []
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name not in wanted or name in seen:
            return
        seen.add(name)
        for link in links:
            if link.child == name:
                visit(link.parent)
        ordered.append(name)
        for link in links:
            if link.parent == name:
                visit(link.child)

    for name in (*ranks, *sorted(wanted)):  # modes that the adapter does not know come after its own
        visit(name)
    return sorted(ordered, key=lambda name: ranks.get(name, 1))
