"""The hook's way into a client's settings, and out again."""

import json
import re
import shlex
import tomllib

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from support.box import load, save, tree, without_root_powers

from omx.clients.protocol import HookEntry
from omx.commands.hook import install_hook, uninstall_hook
from omx.install import json_groups, toml_tables
from omx.install import json_splice as json_values
from omx.options import make_runtime
from omx.system.folders import bundled

FILES = {"claude": ".claude/settings.json", "kimi": ".kimi-code/config.toml"}
THEIRS = {"hooks": [{"type": "command", "command": "echo theirs"}]}
TABLE = '[[hooks]]\nevent = "Stop"\ncommand = "echo theirs"\n'
JSON = [
    "",
    "\n",
    "{}",
    "{ }\n",
    "{\n}\n",
    '{"hooks":{}}',
    '{"hooks": {"UserPromptSubmit": [ ]}, "n": 1.50, "big": 1e400}',
    '\ufeff{\r\n\t"env": {"NAME": "Zo\\u00eb ]} é"}\r\n}',
    '{"hooks": 1,\n    "hooks": {\n        "Stop": []\n    }\n}\n\n',
    json.dumps({"hooks": {"UserPromptSubmit": [THEIRS], "PreToolUse": [THEIRS]}, "model": "m"}, indent=4),
]
TOML = [
    "",
    "\n",
    "# only a comment",
    'model = "m"  # mine\n\n\n[providers.x]\nlimit = nan\n',
    '\ufeff# top\r\nmodel = "m"\r\n',
    'model = "m"\nhooks = []\n\n[loop]\nsteps = 1\n',
    'hooks = [  # mine\n  { event = "Stop", command = "echo }" },\n]',
    f"{TABLE}\n# about the loop\n[loop]\nhooks = []\n",
    f"{TABLE}\n[loop]\nsteps = 1\n\n{TABLE}\n[last]\n",
    'prompt = """\nhooks = [\n[[hooks]]\n"""\n',
]


@pytest.fixture
def hook(box):
    return lambda verb, host, *arguments, **options: box.omx(
        "hook", verb, "--host", host, *arguments, **options
    )


def parsed(file):
    text = file.read_bytes().decode("utf-8-sig")
    return json.loads(text) if file.suffix == ".json" else tomllib.loads(text)


@pytest.mark.parametrize(
    ("host", "text"), [*(("claude", each) for each in JSON), *(("kimi", each) for each in TOML)]
)
def test_install_then_uninstall_restores_every_byte(box, host, text):
    file = save(box.home / FILES[host], text)
    file.chmod(0o640)
    before = tree(box.folder)
    runtime = make_runtime(box.options())

    assert install_hook(runtime, host, None, take_over=host == "claude").exit_code == 0
    assert str(parsed(file)["hooks"]).count("omx-cli hook") == (2 if host == "claude" else 1)
    assert file.stat().st_mode & 0o777 == 0o640
    if "\r\n" in text:
        assert file.read_bytes().count(b"\n") == file.read_bytes().count(b"\r\n")

    assert uninstall_hook(runtime, host, None).exit_code == 0
    assert tree(box.folder) == before


@pytest.mark.parametrize("host", FILES)
def test_what_did_not_exist_is_gone_again_and_twice_is_once(box, hook, host):
    before = tree(box.folder)
    assert hook("uninstall", host).code == 0
    assert hook("install", host).code == 0
    once = tree(box.folder, times=True)
    assert "already" in hook("install", host).out
    assert tree(box.folder, times=True) == once
    assert hook("uninstall", host).code == 0
    assert tree(box.folder) == before


@pytest.mark.parametrize("host", FILES)
def test_a_linked_file_stays_a_link(box, hook, host):
    target = save(box.folder / "dotfiles/settings", "")
    link = box.home / FILES[host]
    link.parent.mkdir()
    link.symlink_to(target)
    before = tree(box.folder)
    hook("install", host)
    assert (link.is_symlink(), "omx-cli hook" in target.read_text()) == (True, True)
    hook("uninstall", host)
    assert tree(box.folder) == before


def test_both_kimi_clients_get_it_and_a_broken_one_does_not_hold_up_the_other(box, hook):
    new, old = (
        save(box.home / FILES["kimi"], "= broken"),
        save(box.home / ".kimi/config.toml", "hooks = []\n"),
    )
    assert hook("install", "kimi").code == 1
    assert len(parsed(old)["hooks"]) == 1
    save(new, "")
    assert hook("install", "kimi").code == 0
    assert [len(parsed(file)["hooks"]) for file in (new, old)] == [1, 1]
    assert hook("uninstall", "kimi").code == 0
    assert (new.read_text(), old.read_text()) == ("", "hooks = []\n")


def test_later_edits_to_json_stay(box, hook):
    hook("install", "claude", "--replace-cancel")
    file = box.home / FILES["claude"]
    data = load(file) | {"model": "m"}
    data["hooks"]["UserPromptSubmit"].append(THEIRS)
    data["hooks"]["PreToolUse"][0]["hooks"] += THEIRS["hooks"]
    save(file, json.dumps(data, indent=3))
    assert hook("uninstall", "claude").code == 0
    events = {"UserPromptSubmit": [THEIRS], "PreToolUse": [{"matcher": "Skill"} | THEIRS]}
    assert file.read_text() == json.dumps({"hooks": events, "model": "m"}, indent=3)


def test_later_edits_to_toml_stay(box, hook):
    file = save(box.home / FILES["kimi"], 'model = "m"\n')
    hook("install", "kimi")
    edited = file.read_text().replace("timeout = 30", "# slow machine\ntimeout = 60", 1)
    save(file, f"# top\n{edited}\n# mine\n{TABLE}")
    assert hook("uninstall", "kimi").code == 0
    assert file.read_text() == f'# top\nmodel = "m"\n# slow machine\n\n# mine\n{TABLE}'


def test_it_is_found_after_the_client_has_rewritten_its_file(box, hook):
    file = save(box.home / FILES["kimi"], "hooks = []\n")
    hook("install", "kimi")
    save(file, tomlkit.dumps(parsed(file) | {"loop": {"steps": 1}}))
    assert hook("uninstall", "kimi").code == 0
    assert parsed(file) == {"loop": {"steps": 1}}


def test_install_replaces_its_own_earlier_entries(box, hook):
    file = save(box.home / FILES["claude"], "{}")
    hook("install", "claude")
    plain = file.read_text()
    hook("install", "claude", "--replace-cancel")
    save(file, file.read_text().replace("entry.py", "moved.py"))
    hook("install", "claude")
    assert file.read_text() == plain
    hook("uninstall", "claude")
    assert file.read_text() == "{}"


@pytest.mark.parametrize(
    ("host", "content"),
    [
        *(
            ("claude", each)
            for each in ('{"a": 1,}', "// mine\n{}", "[]", '{"hooks": []}', "{}".encode("utf-16"))
        ),
        *(("kimi", each) for each in ("model = ", "[hooks]\nStop = 1\n", b"# \xff\n")),
    ],
)
def test_a_file_that_cannot_be_parsed_is_left_alone(box, host, content):
    file = save(box.home / FILES[host], content)
    before = tree(box.folder)
    runtime = make_runtime(box.options())
    for result in (install_hook(runtime, host, None, take_over=False), uninstall_hook(runtime, host, None)):
        assert (result.exit_code, f"{file} was left as it is: it" in result.errors[0]) == (1, True)
    assert tree(box.folder) == before


def test_a_read_only_file_is_left_alone(box, hook):
    file = save(box.home / FILES["claude"], "{}")
    file.chmod(0o444)
    result = hook("install", "claude", through=without_root_powers())
    assert (result.code, "read-only" in result.out, file.read_text()) == (1, True, "{}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("install nope", "The hosts are: claude, "),
        ("install kimi --replace-cancel", "--replace-cancel"),
        ("install kimi --client nope", "kimi-code, kimi-cli"),
    ],
)
def test_bad_input(box, hook, arguments, message):
    before = tree(box.folder)
    result = hook(*shlex.split(arguments))
    assert (result.code, message in result.err) == (2, True)
    assert tree(box.folder) == before


values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["hooks", "a", "]}"]), inner),
    max_leaves=6,
)
events = st.dictionaries(st.sampled_from(["Stop", "Prompt"]), st.lists(values, max_size=2))
commands = st.text(st.characters(codec="utf-8")).map(lambda text: f": omx-cli {text}")


@given(
    st.fixed_dictionaries({}, optional={"a": values, "hooks": events, "z": values}),
    st.sampled_from([None, 0, 2, "\t"]),
    st.sampled_from(["\n", "\r\n"]),
    commands,
)
def test_any_json_comes_back(data, indent, newline, command):
    text, made = json.dumps(data, indent=indent).replace("\n", newline), set()
    entry = HookEntry("Prompt", None, command, 30)
    added = json_groups.add(text, entry, made)
    assert json.loads(added)["hooks"]["Prompt"][-1]["hooks"][0]["command"] == command
    assert json_values.remove_empty(json_groups.remove(added, entry), made) == text


@given(st.sampled_from(TOML), commands)
def test_any_command_comes_out_of_toml_again(text, command):
    text = text.removeprefix("\ufeff")
    first, second = HookEntry("Prompt", "[a]", command, 30), HookEntry("Tool", None, command, 600)
    added = toml_tables.add(toml_tables.add(text, first, set()), second, set())
    assert {first, second} <= set(toml_tables.entries(added))
    assert toml_tables.remove(toml_tables.remove(added, first), second) == text
    assert toml_tables.remove(toml_tables.remove(added, second), first) == text


def test_one_hook_serves_both_plugins_and_keeps_the_other_ones_takeover(box, hook):
    hook("install", "claude", "--replace-cancel")
    before = tree(box.folder)
    assert hook("install", "ralph-loop").code == 0
    assert tree(box.folder) == before


def test_a_users_adapter_can_have_the_client_filter_the_prompts(box):
    bundled_text = (bundled("adapters") / "clients/kimi-code.toml").read_text()
    own = bundled_text.replace("[hook]\n", "[hook]\nmatches_prompt = true\n")
    save(box.config / "adapters/clients/kimi-code.toml", own)
    assert box.omx("hook", "install", "--host", "kimi").code == 0
    hooks = tomllib.loads((box.home / ".kimi-code/config.toml").read_text())["hooks"]
    (matcher,) = [each["matcher"] for each in hooks if each["event"] == "UserPromptSubmit"]
    assert [bool(re.search(matcher, text)) for text in ("StopOMX", "go on")] == [True, False]
