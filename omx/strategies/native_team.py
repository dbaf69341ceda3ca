"""Ends the record of a team that the client runs itself, and says what is known about its members."""

from omx.adapter.teams import NativeTeams
from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams import native
from omx.plan.context import Context
from omx.plan.native import native_outcome, unconfirmed_error
from omx.plan.steps import Remove
from omx.plan.targets import Target
from omx.runtime import Runtime
from omx.strategies.protocol import Ending, Strategy


class NativeTeam(Strategy[NativeTeams]):
    def inspect(self, runtime: Runtime, snapshot: Snapshot, record: Record) -> native.NativeTeam:
        return native.read_native_team(runtime, snapshot.host_roots, self.config, record)

    def plan_ending(self, context: Context, target: Target, record: Record, ending: Ending) -> None:
        team: native.NativeTeam = self.finding(context.snapshot, record)
        if team.lead_exited and context.selection.scope.kind == "workspace":
            for folder in team.folders:
                ending.steps.append(Remove(record.root, folder))
        if record.active:
            ending.natives.append(native_outcome(team, context.request))
            if error := unconfirmed_error(team, context.request):
                ending.errors.append(error)
