"""Adapters from outside."""

import pytest
from support.box import ADAPTERS, load, save

from omx.adapter.loading import load_any
from omx.errors import OmxError

SMALLEST = """
format = 1
name = "tiny"
title = "Tiny"
[roots]
folder = ".tiny"
[[modes]]
name = "loop"
treatment = "pause"
"""
LOCK = '[[locks]]\nprotocol = "flock"\nfiles = ["*"]\npath = "state.lock"'
TEAMS = (
    '[teams.tmux]\nconfigs = ["c"]\nworker_variables = ["W"]\nroot_variable = "R"\nsession_prefixes = [""]'
)


def test_a_users_adapter_is_listed_shown_and_used(box):
    file = save(box.config / "adapters/tiny.toml", SMALLEST.replace("\n", "\r\n").encode("utf-8-sig"))
    state = save(box.repo / ".tiny/loop-state.json", {"active": True})
    listed = {
        each["name"]: (each["source"], each["has_state"]) for each in box.omx("hosts", "--json").json["hosts"]
    }
    assert (listed["tiny"], listed["kimi"]) == ((str(file), True), ("bundled", False))
    assert box.omx("hosts", "show", "tiny").out == SMALLEST
    assert box.omx("cancel").code == 0
    assert load(state) == {"active": False}


def test_no_adapter_is_loaded_from_the_project(box):
    for folder in ("adapters", ".config/omx-cli/adapters", "omx-cli/adapters"):
        save(box.repo / folder / "tiny.toml", SMALLEST)
    for env in ({}, {"XDG_CONFIG_HOME": "."}, {"XDG_CONFIG_HOME": ""}):
        assert box.omx("hosts", "show", "tiny", env=env).code == 2


@pytest.mark.parametrize("name", ["tiny", "kimi"])
def test_a_broken_adapter_does_not_stop_the_others(box, name):
    file = save(box.config / f"adapters/{name}.toml", "title = ")
    box.live("kimi", "ralph")
    result = box.omx("cancel", "--json")
    assert (result.code, result.json["cancelled"]) == (0, ["ralph"])
    assert str(file) in result.json["notes"][0]
    assert str(file) in box.omx("hosts").out


def test_a_users_adapter_replaces_the_bundled_one(box):
    save(
        box.config / "adapters/kimi.toml",
        ADAPTERS.files["kimi"].read_text() + '[[modes]]\nname = "new"\ntreatment = "remove"',
    )
    box.live("kimi", "new")
    assert box.omx("cancel", "--json").json["cancelled"] == ["new"]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("format = 1", "format = 2", "format: Input should be 1"),
        ('title = "Tiny"', "", "title: Field required"),
        ('title = "Tiny"', 'title = "Tiny"\ncolour = 1', "colour: unknown key"),
        ('"pause"', '"explode"', "modes.0.treatment: Input should be"),
        ('"pause"', '"mark"', "modes.0.set: must hold active = false"),
        ('"pause"', '"pause"\nteam = "tmux"', "modes.0.team: needs a [teams.tmux] table"),
        ('"pause"', '"pause"\nside_files = ["../x"]', "modes.0.side_files.0: must be a relative path"),
        ('"pause"', '"pause"\n[[modes]]\nname = "loop"\ntreatment = "remove"', "modes.1.name: is used twice"),
        (
            '"pause"',
            '"pause"\n[[links]]\nparent = "loop"\nchild = "x"',
            "links.0.child: there is no mode 'x'",
        ),
        ('"pause"', '"pause"\n[sessions]\npattern = "("', "sessions.pattern: is not a regular expression"),
        (
            '"pause"',
            '"pause"\n[skill]\nshell_denied_by = ["x"]',
            "skill.shell_denied_by: there is no mode 'x'",
        ),
        ('".tiny"', '"~/.tiny"', "roots.folder: must be a relative path"),
        ('"pause"', '"pause"\nmessage = "at {step}"', "modes.0.message: has {step}, but can only use {mode}"),
        ('"pause"', '"pause"\n[records]\nowner = 5', "records.owner: must be a list"),
        ('"pause"', '"pause"\n[records]\nfile = "state.json"', "records.file: must be a file name with"),
        ('"pause"', '"pause"\n[skill]\nfallback = true', "skill.fallback: needs sessions.folder"),
        ('"pause"', f'"pause"\n{LOCK}', "locks.0.path: must start with"),
        ('"pause"', f'"pause"\n{TEAMS}', "teams.tmux.session_prefixes.0: String should have at least"),
        (
            '".tiny"',
            '".tiny"\nalso = [{ rule = "hom" }]',
            "roots.also.0.rule: Input should be 'superproject', ",
        ),
        ('".tiny"', '".tiny"\nalso = ["home"]', "roots.also.0: must be a table"),
        ('"pause"', '"pause"\nset = { progress = 0.5 }', "modes.0.set.progress: must be text"),
        ('".tiny"', '"/etc"', "roots.folder: must be a relative path"),
    ],
)
def test_a_fault_names_the_file_and_the_field(box, old, new, fault):
    file = save(box.folder / "tiny.toml", SMALLEST.replace(old, new))
    with pytest.raises(OmxError) as raised:
        load_any(file)
    assert str(raised.value).startswith(f"{file}: {fault}")


def test_check_fails_on_an_invalid_adapter_and_on_one_that_does_not_work(box):
    invalid = box.omx("hosts", "check", save(box.folder / "a.toml", SMALLEST + "typo = 1"))
    assert (invalid.code, "modes.0.typo" in invalid.err) == (1, True)
    twin = 'file = "run.json"\n[[modes]]\nname = "b"\nfile = "run.json"\ntreatment = "remove"'
    useless = box.omx("hosts", "check", save(box.folder / "b.toml", SMALLEST + twin))
    assert (useless.code, "modes.1 (b): an active record of it is not found" in useless.out) == (1, True)


@pytest.mark.posix
def test_with_a_bare_file_pattern_a_reset_takes_only_what_has_an_active_key(box):
    save(box.config / "adapters/tiny.toml", SMALLEST + '[records]\nfile = "{mode}.json"')
    contents = {"plan": {"steps": []}, "notes": "not JSON", "novel": {"active": False}}
    paths = [save(box.repo / f".tiny/{name}.json", content) for name, content in contents.items()]
    assert box.omx("cancel", "--all").code == 0
    assert [path.exists() for path in paths] == [True, True, False]


def test_a_nested_active_flag_is_written_where_it_is_read(box):
    save(box.config / "adapters/tiny.toml", SMALLEST + 'resume = {}\n[records]\nnested = "state"')
    path = save(box.repo / ".tiny/loop-state.json", {"state": {"active": True}})
    box.omx("cancel")
    assert load(path) == {"state": {"active": False}}
    box.omx("resume")
    assert load(path) == {"state": {"active": True}}


@pytest.mark.parametrize("name", ADAPTERS.bundled)
def test_a_bundled_host_is_the_same_under_the_full_check_that_a_users_file_gets(name):
    assert load_any(ADAPTERS.files[name]) == ADAPTERS.get(name)


def test_a_number_or_a_switch_may_be_written_as_text(box):
    text = SMALLEST + 'binds_everyone = "yes"\n[records]\nstale_hours = ".5"'
    adapter = load_any(save(box.folder / "tiny.toml", text))
    assert (adapter.modes[0].binds_everyone, adapter.records.stale_hours) == (True, 0.5)
