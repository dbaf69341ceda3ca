"""Installing, checking and uninstalling a skill."""

import hashlib
import os
import re

import pytest
from support.box import load, save, tree


@pytest.fixture
def skill(box):
    def run(verb, *arguments, host="claude", **options):
        return box.omx("skill", verb, "--host", host, *arguments, **options)

    return run


@pytest.fixture
def folder(box):
    return box.home / ".claude/skills/omx-cancel"


def installed(box):
    return sorted(str(path.parent.relative_to(box.folder)) for path in box.folder.rglob("SKILL.md"))


@pytest.mark.parametrize(
    ("host", "present", "arguments", "places"),
    [
        ("claude", [], [], ["home/.claude"]),
        ("claude", [".claude/skills"], [], ["home/.claude"]),
        ("claude", [], ["--scope", "project"], ["repo/.claude"]),
        ("kimi", [], [], ["home/.kimi-code"]),
        ("kimi", [".kimi"], [], ["home/.kimi"]),
        ("kimi", [".kimi", ".kimi-code"], [], ["home/.kimi-code", "home/.kimi"]),
        ("kimi", [".kimi-code"], ["--client", "kimi-cli"], ["home/.kimi"]),
        ("kimi", [".kimi", ".kimi-code"], ["--scope", "project"], ["repo/.kimi-code", "repo/.kimi"]),
    ],
)
def test_install_then_uninstall_leaves_no_trace(box, skill, host, present, arguments, places):
    for name in present:
        (box.home / name).mkdir(parents=True)
    before = tree(box.folder)
    assert skill("check", *arguments, host=host).code == 1

    assert skill("install", *arguments, host=host).code == 0
    assert installed(box) == [f"{place}/skills/omx-cancel" for place in places]
    assert skill("check", *arguments, host=host).code == 0

    assert skill("uninstall", *arguments, host=host).code == 0
    assert tree(box.folder) == before


def test_uninstall_with_nothing_installed_changes_nothing(box, skill, folder):
    save(folder / "SKILL.md", "mine")
    before = tree(box.folder, times=True)
    assert skill("uninstall").code == 0
    assert tree(box.folder, times=True) == before


def test_the_last_to_leave_removes_the_folders(box, skill):
    before = tree(box.folder)
    steps = [("skill", "--name", "one"), ("hook",), ("skill", "--name", "two")]
    for verb in ("install", "uninstall"):
        for group, *rest in steps:
            assert box.omx(group, verb, "--host", "claude", *rest).code == 0
    assert tree(box.folder) == before


@pytest.mark.parametrize(("host", "variable"), [("claude", "CLAUDE_CONFIG_DIR"), ("kimi", "KIMI_CODE_HOME")])
def test_the_clients_variable_moves_it(box, skill, host, variable):
    skill("install", host=host, env={variable: str(box.folder / "elsewhere")})
    assert installed(box) == ["elsewhere/skills/omx-cancel"]


def test_a_project_skill_goes_to_the_top_of_the_checkout(box, skill):
    (box.repo / "pkg").mkdir()
    assert skill("install", "--scope", "project", "-C", box.repo / "pkg", cwd=box.home).code == 0
    assert installed(box) == ["repo/.claude/skills/omx-cancel"]


def test_a_skill_that_came_with_a_clone_can_be_uninstalled(box, skill):
    skill("install", "--scope", "project", env={"XDG_STATE_HOME": str(box.folder / "another machine")})
    result = skill("uninstall", "--scope", "project")
    assert (result.code, "Kept" in result.out) == (0, False)
    assert tree(box.repo / ".claude/skills/omx-cancel") == {}


def test_the_manifest_has_a_hash_for_each_file(skill, folder):
    skill("install", "--lang", "de")
    hashes = {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("[!.]*.*")
    }
    assert load(folder / ".omx-manifest.json") == {
        "format": 1,
        "host": "claude",
        "language": "de",
        "files": hashes,
    }
    assert os.access(folder / "scripts/fallback.sh", os.X_OK)


def test_it_stays_in_its_language(box, skill, folder):
    skill("install", "--lang", "ja")
    before = tree(box.folder, times=True)
    assert skill("check").code == 0
    assert skill("check", "--lang", "en").code == 1
    assert skill("install").code == 0
    assert tree(box.folder, times=True) == before
    assert skill("install", "--lang", "en").code == 0
    assert "Run this" in (folder / "SKILL.md").read_text()


def test_check_names_each_drift_and_install_restores_what_is_missing(skill, folder):
    skill("install")
    (folder / "references/modes.md").unlink()
    result = skill("check")
    assert (result.code, "modes.md is missing" in result.out) == (1, True)
    assert (skill("install").code, skill("check").code) == (0, 0)
    save(folder / "references/teams.md", "mine")
    result = skill("check")
    assert (result.code, "teams.md was edited" in result.out) == (1, True)


def test_an_edited_skill_survives_install_and_uninstall(box, skill, folder):
    skill("install")
    edited = save(folder / "SKILL.md", "mine")
    before = tree(box.folder)
    result = skill("install", "--lang", "de")
    assert (result.code, "SKILL.md" in result.out) == (1, True)
    assert tree(box.folder) == before

    result = skill("uninstall")
    assert (result.code, "SKILL.md: it was edited" in result.out) == (1, True)
    assert edited.read_text() == "mine"
    assert not (folder / "references").exists()

    edited.unlink()
    assert skill("uninstall").code == 0
    assert not (box.home / ".claude").exists()


def test_force_keeps_a_copy_of_each_edit(skill, folder):
    for text in ("first", "second"):
        save(folder / "SKILL.md", text)
        assert skill("install").code == 1
        assert skill("install", "--force").code == 0
    assert skill("check").code == 0
    assert skill("uninstall").code == 0
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "SKILL.md.1.bak": "first",
        "SKILL.md.2.bak": "second",
    }


def test_a_file_that_is_no_longer_part_of_the_skill_goes(box, skill, folder):
    skill("install")
    adapter = box.omx("hosts", "show", "claude").out.replace("fallback = true", "")
    save(box.config / "adapters/claude.toml", adapter)
    assert "fallback.sh is out of date" in skill("check").out
    assert skill("install").code == 0
    assert not (folder / "scripts").exists()


@pytest.mark.parametrize("link", ["", "references"])
def test_it_never_writes_through_a_linked_skill_folder(box, skill, folder, link):
    theirs = save(box.folder / "plugin/SKILL.md", "theirs").parent
    (folder / link).parent.mkdir(parents=True)
    (folder / link).symlink_to(theirs)
    before = tree(box.folder)
    result = skill("install", "--force")
    assert (result.code, "symbolic link" in result.out) == (1, True)
    assert skill("uninstall").code == 0
    assert tree(box.folder) == before


def test_a_linked_client_folder_works_and_stays_a_link(box, skill):
    (box.folder / "dotfiles").mkdir()
    (box.home / ".claude").symlink_to(box.folder / "dotfiles")
    before = tree(box.folder)
    assert (skill("install").code, skill("check").code) == (0, 0)
    assert (box.folder / "dotfiles/skills/omx-cancel/SKILL.md").is_file()
    assert skill("uninstall").code == 0
    assert tree(box.folder) == before


def test_a_link_that_came_with_the_clone_is_not_followed(box, skill):
    (box.folder / "outside").mkdir()
    (box.repo / ".claude").symlink_to(box.folder / "outside")
    box.git("add", ".claude")
    assert skill("install", "--scope", "project").code == 1
    assert installed(box) == []


def test_two_plugins_of_one_client_each_get_a_name_and_keep_it(box, skill, folder):
    before = tree(box.folder)
    assert (skill("install").code, skill("install", host="ralph-loop").code) == (0, 0)
    assert sorted(os.listdir(folder.parent)) == ["omx-cancel", "omx-cancel-ralph-loop"]
    for verb in ("install", "uninstall"):
        assert skill(verb, "--name", "omx-cancel", host="ralph-loop").code == 1
    assert skill("uninstall").code == 0
    assert skill("check", host="ralph-loop").code == 0
    assert skill("uninstall", host="ralph-loop").code == 0
    assert tree(box.folder) == before


def test_the_users_skill_ends_both_plugins_with_no_omx_on_the_path(box, skill, folder):
    records = [box.live("claude", "ralph"), box.live("ralph-loop", "ralph-loop")]
    skill("install")
    text = (folder / "SKILL.md").read_text()
    (command,) = re.findall(r"```sh\n(.*)\n```", text)
    (granted,) = re.findall(r"Bash\((.+):\*\)", text)
    assert command.startswith(f"{granted} ")
    command = command.replace("${CLAUDE_SESSION_ID}", "A")
    assert box.run("/bin/sh", "-c", command, env={"PATH": "/usr/bin:/bin"}).code == 0
    assert not any(record.exists() for record in records)


def test_a_projects_skill_names_no_path_of_this_machine(box, skill):
    skill("install", "--scope", "project")
    assert "\nomx-cli cancel " in (box.repo / ".claude/skills/omx-cancel/SKILL.md").read_text()


@pytest.mark.parametrize(
    "change", ["{", {"format": 2}, {"files": {"../../notes": hashlib.sha256(b"x").hexdigest()}}]
)
def test_a_manifest_that_cannot_be_trusted_removes_nothing(box, skill, folder, change):
    skill("install")
    save(box.home / ".claude/notes", "x")
    manifest = folder / ".omx-manifest.json"
    save(manifest, change if isinstance(change, str) else load(manifest) | change)
    before = tree(box.folder)
    for verb in ("install", "check", "uninstall"):
        result = skill(verb)
        assert (result.code, manifest.name in result.out) == (1, True)
    assert tree(box.folder) == before
    assert (skill("install", "--force").code, skill("check").code) == (0, 0)


def test_a_file_in_the_way_is_named(box, skill):
    save(box.home / ".claude/skills", "a file")
    result = skill("install")
    assert (result.code, "skills" in result.out) == (1, True)


def test_line_ends_that_git_changed_are_no_edit(box):
    target = ("--host", "claude", "--scope", "project")
    box.omx("skill", "install", *target)
    for path in (box.repo / ".claude").rglob("*.md"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert [box.omx("skill", command, *target).code for command in ("check", "uninstall")] == [0, 0]
    assert not (box.repo / ".claude").exists()
