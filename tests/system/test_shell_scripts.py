"""Reading which commands a script's loops run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omx.system.shell_scripts import parse


def programs_in_loops(script):
    return {command[0] for loop in parse(script).loops for command in loop}


@pytest.mark.parametrize(
    "script",
    [
        "while :; do claude -p x; done",
        "for i in $(seq 9)\r\ndo\r\n  cat P.md | claude -p 2>&1 | tee log\r\ndone",
        'until false; do out="$(A=1 claude \\\n -p "it\'s done")" || true; done',
        "for ((i=0; i<9; i++)); do if ! `claude -p`; then break; fi; done",
        "turn() {\n claude -p ${x#a}\n}\nfunction round { turn; }\nwhile round; do :; done",
        "cat <<'END'\ndon't\nEND\nwhile :; do case $x in a) claude -p;; esac; done",
    ],
)
def test_a_command_in_a_loop_is_found(script):
    assert "claude" in programs_in_loops(script)


@pytest.mark.parametrize(
    "script",
    [
        "claude -p x; while :; do sleep 1; done; claude -p y",
        "while :; do\n # claude -p x\n sleep 1 # ; claude -p\ndone",
        "while :; do echo 'a; claude -p' \"b; claude -p\" '$(claude -p)'; sleep 1; done",
        "while :; do sleep 1; cat <<END\nclaude -p\nEND\ndone",
        "unused() { claude -p; }\nwhile :; do sleep 1; done",
    ],
)
def test_a_mention_or_a_command_outside_the_loop_is_not(script):
    found = programs_in_loops(script)
    assert ("sleep" in found, "claude" in found) == (True, False)


@given(
    st.lists(st.sampled_from([*"'\"`#\\(){};&|<$ \n", "$(", "<<E", "E", "while", "done", "function", "f()"]))
)
def test_any_text_is_read_to_its_end(pieces):
    assert all(command for loop in parse("".join(pieces)).loops for command in loop)
