"""A shell's command line says whether it runs a script, or waits for its user."""

import pytest

from omx.system.known_programs import ShellSource, source_of, with_shim_unpacked


@pytest.mark.parametrize(
    ("line", "source"),
    [
        ("bash -l", {}),
        ("bash -o errexit loop.sh -c", {"script": 3}),
        ("bash -s argument", {}),
        ("sh -ec true", {"text": "true"}),
        ("cmd /d /q", {}),
        ("cmd /K setup.bat", {}),
        ("cmd /d /C LOOP.CMD now", {"script": 3}),
        ("cmd /c dir /b", {"text": "dir /b"}),
        ("pwsh -NoLogo -WorkingDirectory ~", {}),
        ("pwsh -noexit -command . integration.ps1", {}),
        ("powershell -ExecutionPolicy Bypass -File loop.ps1", {"script": 4}),
        ("powershell -NoProfile -Command while (1) { go }", {"text": "while (1) { go }"}),
        ("cmd /d/c loop.cmd", {"script": 2}),
        ("powershell /NoExit /Command go", {}),
        ("pwsh --noexit -c go", {}),
        ("pwsh /home/loop.ps1", {"script": 1}),
        ("pwsh -enc AAAA", {"text": "AAAA"}),
    ],
)
def test_where_a_shell_reads(line, source):
    assert source_of(line.split()[0], line.split()) == ShellSource(**source)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r'C:\my npm\agent.cmd ^"-p^" ^"go^"', [r"C:\my npm\agent.cmd", "-p", "go"]),
        ("agent.cmd -p go", ["agent.cmd", "-p", "go"]),
        ("agent.cmd -p go && deploy", ["agent.cmd -p go && deploy"]),
    ],
)
def test_one_batch_file_is_taken_out_of_the_argument_for_cmd(command, words):
    assert with_shim_unpacked(("cmd", "/d", "/s", "/c", command)) == ("cmd", "/d", "/s", "/c", *words)
