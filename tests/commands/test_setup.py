"""`omx setup`, on files alone. The tests of the real clients show that what it installs works."""

import os

import pytest
from formats.samples import thaw
from support.box import load, save, tree

from omx import api
from omx.clients.protocol import HookEntry, Registration, RouteSetup

SETTINGS = {
    ".claude/settings.json": '{\r\n\t"model": "opus",\r\n\t"enabledPlugins": { "mine@x": true }\r\n}',
    ".kimi-code/config.toml": 'default_model = "m"  # mine\n\n[providers.p]\ntype = "kimi"\n',
    ".codex/config.toml": 'model = "m"\n',
}


@pytest.fixture
def setup(box):
    def run(*clients, path="", **request):
        return api.setup(clients, options=box.options(env={"PATH": path}), **request)

    return run


@pytest.fixture
def clients(box):
    for name, text in SETTINGS.items():
        save(box.home / name, text)


def statuses(result):
    return {part.status for part in result.parts}


def test_it_sets_up_each_client_once_and_gives_back_every_byte(box, setup, clients):
    before = tree(box.folder)
    foreseen = setup(dry_run=True)
    assert tree(box.folder) == before

    result = setup()
    assert (result.exit_code, statuses(result), result.parts) == (0, {"written"}, foreseen.parts)
    given = {(part.client, part.kind, part.host) for part in result.parts}
    assert {client for client, _, _ in given} == {"claude-code", "kimi-code", "codex"}
    assert {("claude-code", "skill", "ralph-loop"), ("codex", "stop-word", None)} <= given

    once = tree(box.folder, times=True)
    assert statuses(setup()) == {"current"}
    foreseen = setup(remove=True, dry_run=True)
    assert tree(box.folder, times=True) == once
    assert setup(remove=True).parts == foreseen.parts
    assert tree(box.folder) == before
    assert statuses(setup(remove=True)) == {"absent"}


def test_opencode_gets_a_skill_that_claude_codes_cannot_shadow(setup):
    paths = [part.path for part in setup("claude-code", "opencode").parts if part.kind == "skill"]
    assert len(set(map(os.path.basename, paths))) == len(paths) == 3


def test_a_client_that_has_never_run_is_found_on_the_path(box, setup):
    assert (setup().exit_code, os.listdir(box.home)) == (1, [".gitconfig"])
    save(box.folder / "bin/codex", "").chmod(0o755)
    assert {part.client for part in setup(path=str(box.folder / "bin")).parts} == {"codex"}


def test_it_upgrades_what_the_first_release_installed(box, setup):
    thaw(box, "installed-skill")
    thaw(box, "installed-hooks")
    assert setup().exit_code == 0
    text = (box.home / ".claude/settings.json").read_text()
    assert (text.count("hook claude;"), text.count("hook claude-code;"), text.count("--takeover")) == (
        0,
        2,
        1,
    )
    assert "--takeover" in (box.home / ".claude/omx-cli-hooks/omx-cli-hooks/hooks/hooks.json").read_text()
    assert "--client kimi-code" in (box.home / ".kimi-code/skills/omx-cancel/SKILL.md").read_text()

    assert setup(remove=True).exit_code == 0
    assert (box.home / ".claude/settings.json").read_text() == '{\n  "model": "opus"\n}\n'
    assert (box.home / ".kimi-code/config.toml").read_text() == 'default_model = "m"  # mine\n'


def test_a_client_with_broken_settings_does_not_hold_up_the_others(box, setup, clients):
    broken = save(box.home / ".claude/settings.json", "{")
    result = setup()
    assert (result.exit_code, broken.read_text()) == (1, "{")
    assert {part.client for part in result.parts if part.errors} == {"claude-code"}
    assert "omx-cli hook" in (box.home / ".kimi-code/config.toml").read_text()


def test_the_users_own_and_edited_slash_commands_stay(box, setup):
    mine = save(box.home / ".claude/commands/stopomc.md", "mine")
    assert (setup().exit_code, mine.with_name("stopomx.md").exists()) == (0, True)
    save(mine.with_name("stopomx.md"), "edited")
    assert setup(remove=True).exit_code == 0
    assert tree(mine.parent).keys() == {"stopomc.md", "stopomx.md"}
    assert mine.read_text() == "mine"


def test_a_route_replaces_an_earlier_one_and_restores_the_values_that_it_changed(box, setup, monkeypatch):
    def needs(name):
        hooks = (HookEntry("Stop", None, name, 30),)
        values = {("plugins", "omx/1"): True, ("sources", name): {"path": name}}
        entry = Registration(box.home / "list/known.json", ("known", "omx"), name, {"known": {}})
        contents = {box.home / "route" / name / "run": b"#!/bin/sh\n"}
        return RouteSetup(hooks, contents, values, (), (entry,), (box.home / "route/marks/all",))

    class Driver:
        name = "old"

        def route_setup(self):
            return needs(self.name)

    monkeypatch.setattr("omx.install.clients.driver_of", lambda runtime, client: Driver())
    settings = save(box.home / ".claude/settings.json", '{"plugins": {"omx/1":  false}}')
    before = tree(box.folder)
    setup("claude-code")
    Driver.name = "new"
    setup("claude-code")
    stored = load(settings)
    assert (stored["plugins"], stored["sources"]) == ({"omx/1": True}, {"new": {"path": "new"}})
    assert [group["hooks"][0]["command"] for group in stored["hooks"]["Stop"]] == [": omx-cli halt; new"]
    assert tree(box.home / "route").keys() == {"new", "new/run"}
    assert os.access(box.home / "route/new/run", os.X_OK)
    assert load(box.home / "list/known.json") == {"known": {"omx": "old"}}
    save(box.home / "route/marks/all/A", "")
    setup("claude-code", remove=True)
    assert tree(box.folder) == before


def test_it_can_be_removed_after_omxs_state_folder_was_deleted(box, setup, clients):
    setup()
    (box.journal.parent / "installed.json").unlink()
    assert setup(remove=True).exit_code == 0
    assert [path for path in box.home.rglob("*") if path.is_file() and b"omx" in path.read_bytes()] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_installs_in_a_users_home_is_that_users(box, setup, clients):
    settings = box.home / ".claude/settings.json"
    settings.chmod(0o640)
    for path in (box.home, *box.home.rglob("*")):
        os.chown(path, 1234, 1234)
    assert setup().exit_code == 0
    assert {(path.stat().st_uid, path.stat().st_gid) for path in box.home.rglob("*")} == {(1234, 1234)}
    assert settings.stat().st_mode & 0o777 == 0o640


def test_the_command(box):
    assert "There is no client 'nope'" in box.omx("setup", "--client", "nope").err
    result = box.omx("setup", "--client", "kimi-code")
    assert (result.code, "✓ Kimi Code: the stop word was written to" in result.out) == (0, True)
    report = box.omx("setup", "--remove", "--json").json
    assert {part["status"] for part in report["parts"] if part["client"] == "kimi-code"} == {"removed"}


def test_removal_names_what_stays_and_leaves_no_empty_settings_file(box):
    assert box.omx("setup", "--client", "claude-code").code == 0
    assert box.omx("limits", "--max-calls", "5").code == 0
    said = box.omx("setup", "--remove").out
    assert ("Restart the sessions" in said, str(box.journal.parent) in said) == (True, True)
    assert not (box.config / "config.toml").exists()


@pytest.mark.parametrize(
    ("client", "variable"), [("claude-code", "CLAUDE_CONFIG_DIR"), ("kimi-code", "KIMI_CODE_HOME")]
)
def test_a_second_home_of_a_client_leaves_the_first_set_up(box, client, variable):
    first, second = (box.options(env={variable: str(box.home / name)}) for name in ("first", "second"))
    assert api.setup(client, options=first).exit_code == 0
    before = tree(box.home / "first")

    assert api.setup(client, options=second).exit_code == 0

    assert tree(box.home / "first") == before
    assert {part.status for part in api.setup(client, options=first).parts} == {"current"}
