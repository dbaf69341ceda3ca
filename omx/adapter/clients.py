"""The skill that is generated for a host, and the clients that load it."""

from omx.adapter.base import Table


class Skill(Table):
    pass
