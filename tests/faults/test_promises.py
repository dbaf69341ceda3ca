"""The four promises, over generated workspaces, checked against a model that shares no code with omx."""

import json
import shutil
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st
from support.box import ADAPTERS, iso, load, save, tree

SESSIONS = ["A", "B", None]
FLAGS = [
    "linked_team",
    "linked_ralph",
    "linked_ultrawork",
    "linked_ecomode",
    "linked_to_ralph",
    "linked_autopilot",
]


@dataclass
class File:
    mode: str
    folder: str | None
    named: str | None
    base: str
    data: dict
    encoding: str
    is_corrupt: bool


@st.composite
def all_roots(draw):
    host = draw(st.sampled_from(["claude", "kimi", "codex"]))
    modes = st.sampled_from([mode.name for mode in ADAPTERS.get(host).modes if not mode.file])
    fields = {flag: st.sampled_from([True, False, "true", "false"]) for flag in FLAGS}
    file = st.builds(
        File,
        mode=st.one_of(modes, st.sampled_from(["autopilot", "ralph", "team", "ultrawork"])),
        folder=st.sampled_from(SESSIONS),
        named=st.sampled_from([*SESSIONS, None]),
        base=st.sampled_from(["", "", "sub"]),
        data=st.fixed_dictionaries(
            {"active": st.sampled_from([True, True, True, "true", False])},
            optional=fields
            | {
                "started_at": st.sampled_from([iso(), iso(hours=9)]),
                "state": st.fixed_dictionaries({}, optional=fields),
            },
        ),
        encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
        is_corrupt=st.sampled_from([False] * 11 + [True]),
    )
    files = draw(
        st.lists(file, min_size=1, max_size=8, unique_by=lambda each: (each.mode, each.folder, each.base))
    )
    request = {
        "session": draw(st.sampled_from(SESSIONS)),
        **draw(st.sampled_from([{}, {}, {}, {"force": True}, {"all": True}])),
    }
    return host, files, draw(st.sampled_from(SESSIONS)), draw(st.lists(modes, max_size=1)), request


@settings(max_examples=400)
@given(all_roots())
def test_the_four_promises(box, host_roots):
    host, files, pointer, named, request = host_roots
    adapter = ADAPTERS.get(host)
    for leftover in (*box.repo.glob(".om?"), box.repo / "sub", box.journal):
        shutil.rmtree(leftover, ignore_errors=True)
    owners = {}
    for file in files:
        state = box.state(host, box.repo / file.base)
        text = json.dumps(file.data | ({"session_id": file.named} if file.named else {}))
        path = save(
            box.path(host, file.mode, file.folder, state),
            text[: -1 if file.is_corrupt else None].encode(file.encoding),
        )
        if pointer:
            save(state / "session.json", {"session_id": pointer})
        owner = (
            (not file.is_corrupt and file.named)
            or file.folder
            or (adapter.sessions.pointer and pointer)
            or None
        )
        owners[path] = file, owner
    before = {path: path.read_bytes() for path in owners}
    start = tree(box.repo)

    report = box.cancel(*named, host=host, **request)

    is_wide = request.get("all") or (request.get("force") and not request["session"])
    assert request["session"] is None or is_wide or report.session == request["session"]
    mentioned = {each.file for each in report.still_active}
    for path, (file, owner) in owners.items():
        in_scope = (
            is_wide
            or owner == report.session
            or (owner is None and adapter.mode_named[file.mode].binds_everyone)
        )
        is_same = path.exists() and path.read_bytes() == before[path]
        is_live = path.exists() and (file.is_corrupt or load(path)["active"])
        if report.exit_code == 3 or not in_scope:
            assert is_same, "it stops only what was asked"
        elif report.exit_code == 0 and (not named or file.mode in named):
            assert not is_live, "it stops"
        elif named and not any(file.mode in (link.parent, link.child) for link in adapter.links):
            assert is_same or file.mode in (*named, "skill-active"), "it leaves standalone modes alone"
        if report.exit_code != 3:
            assert bool(is_live) == (str(path) in mentioned), "it tells the truth"
    assert box.undo().exit_code == 0
    assert tree(box.repo) == start, "it loses nothing"
