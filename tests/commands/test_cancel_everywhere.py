import shutil
import threading
from pathlib import Path

import pytest
from support import teams
from support.box import load, save, tree
from support.fake_client import GOAL, FakeClient
from support.stand_in import StandIn

from omx import api
from omx.cancel.text import as_text
from omx.clients.protocol import Halted

pytestmark = pytest.mark.usefixtures("bystanders_of_the_machine")


@pytest.fixture
def client(box, monkeypatch):
    return FakeClient(box, monkeypatch)


def project_with_ralph(box, client, name):
    project = box.git_init(box.folder / name)
    session = client.start(folder=project)
    return session, box.live("claude", "ralph", session, state=box.state("claude", project))


def test_it_asks_first_halts_all_before_any_change_and_one_undo_takes_it_back(box, client):
    agents = dict(project_with_ralph(box, client, name) for name in ("one", "two"))
    client.start("idle")
    kimis = box.live("kimi", "ralph", None, state=box.state("kimi", box.git_init(box.home / "code/three")))
    before = tree(box.folder)
    report = box.cancel(everywhere=True, cwd=box.home)
    assert (report.exit_code, len(report.choices), tree(box.folder)) == (3, 3, before)
    assert "omx cancel --everywhere --yes" in as_text(report)
    assert box.cancel(everywhere=True, dry_run=True, cwd=box.home).summary == "Would stop 3 agents."

    together = threading.Barrier(2, timeout=30)

    def on_halt(session):
        together.wait()
        assert all(record.exists() for record in agents.values())
        return Halted("idle")

    client.on_halt = on_halt
    report = api.cancel(everywhere=True, cwd=box.home, options=box.options(confirm=lambda choices: True))
    assert (report.summary, report.still_active, set(client.halted)) == ("Stopped 3 agents.", [], set(agents))
    assert not any(record.exists() for record in agents.values())
    assert load(kimis)["active"] is False

    assert box.undo(cwd=box.home).exit_code == 0
    assert all(load(record)["active"] for record in (*agents.values(), kimis))
    assert set(client.lifted) == set(agents)


def test_one_projects_failure_does_not_stop_the_others(box, client):
    (_, broken), (_, deleted), (_, sound) = (project_with_ralph(box, client, name) for name in "abc")
    save(broken.with_name("pipeline-state.json"), "{")
    shutil.rmtree(box.folder / "b")
    report = box.cancel(everywhere=True, yes=True)
    assert (report.exit_code, len(client.halted), len(report.errors)) == (1, 3, 1)
    assert (sound.exists(), deleted.parent.exists()) == (False, False)
    assert f"{box.folder / 'a'}: " in as_text(report)


def test_the_callers_own_turn_goes_on(box, client):
    client.callers, record = project_with_ralph(box, client, "one")
    other = client.start("idle", loops=(GOAL,))
    box.cancel(everywhere=True, yes=True)
    assert (client.halted, record.exists()) == ([other], False)


def test_the_teams_of_several_projects_stop(box, tmux):
    leader, workers = tmux.session("mine"), []
    for name in ("one", "two"):
        team = teams.Team(box, base=box.git_init(box.home / name))
        workers.append(team.add("polite", beside=leader))
        team.record()
    report = teams.cancel(box, everywhere=True, yes=True, cwd=box.home, settings={"grace": 20})
    assert [team.graceful_exits for team in report.teams] == [["worker-1"], ["worker-1"]]
    assert not any(worker.alive for worker in workers)


@pytest.mark.parametrize("flags", [{"all": True}, {"force": True}, {"session": "A"}, {"modes_only": True}])
def test_it_resets_nothing_and_takes_no_scope(box, flags):
    with pytest.raises(api.UsageError, match="--everywhere"):
        box.cancel(everywhere=True, yes=True, **flags)


def test_it_works_from_a_deleted_folder_and_so_does_its_undo(box):
    client = StandIn(box, entrypoint="sdk-cli")
    record = box.live("claude", "ralph", client.id)
    from_nowhere = "mkdir gone && cd gone && rmdir ../gone && "
    report = box.run("sh", "-c", from_nowhere + "omx cancel --everywhere --yes --json").json
    assert (report["exit_code"], record.exists()) == (0, False)
    assert box.run("sh", "-c", from_nowhere + report["undo_command"]).code == 0
    assert record.exists()


def test_it_is_filed_in_the_project_that_a_relative_path_names(box):
    box.live("kimi", "ralph")

    report = api.cancel(everywhere=True, yes=True, cwd=Path(), options=box.options())

    assert [entry.id for entry in api.log()] == [report.operation]
    assert report.undo_command.endswith(str(box.repo))
