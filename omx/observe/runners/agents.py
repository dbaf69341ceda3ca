"""Recognises the command lines that run a client headless."""

from collections.abc import Iterator, Sequence

from omx.adapter.client import Client
from omx.runtime import Runtime
from omx.system import files, programs
from omx.system.processes import Process

# These only start one command and wait for it, so what matters is the process above them.
WRAPPERS = (
    *("bunx", "npm", "npx", "pnpm", "uv", "uvx", "yarn"),
    *("caffeinate", "command", "env", "exec", "flock", "gtimeout", "ionice", "nice", "nohup", "script"),
    *("setsid", "stdbuf", "time", "timeout", "unbuffer"),
)


class Agents:
    """Knows each client's headless command lines."""

    def __init__(self, runtime: Runtime) -> None:
        self._programs = [
            (client, (*client.programs, *client.headless.programs)) for client in runtime.adapters.clients
        ]

    def is_headless(self, process: Process) -> bool:
        return any(_says_headless(client, arguments) for client, arguments in self._clients_of(process))

    def is_conversation(self, process: Process) -> bool:
        """Whether another program talks to this client, as an editor does, turn after turn."""
        return any(
            programs.has_option(arguments, client.headless.unless)
            for client, arguments in self._clients_of(process)
        )

    def client_of(self, process: Process) -> str | None:
        return next((client.name for client, _ in self._clients_of(process)), None)

    def is_server(self, process: Process) -> bool:
        """Whether this is a client's server, which other sessions may use whoever started it."""
        for client, arguments in self._clients_of(process):
            if any(programs.has_command(arguments, command) for command in client.headless.servers):
                return True
        return False

    def started_by(self, command: Sequence[str]) -> str | None:
        """Return the client that a script's command starts headless, itself or through another program."""
        places = 1
        if programs.is_among(command[0], WRAPPERS):
            places = len(command)
        elif programs.is_interpreter(command[0]):
            places = min(2, len(command))
        for index in range(places):
            for client, names in self._programs:
                if programs.is_among(command[index], names) and _says_headless(client, command[index + 1 :]):
                    return client.name
        return None

    def _clients_of(self, process: Process) -> Iterator[tuple[Client, tuple[str, ...]]]:
        """Yield the client that a process runs, if it runs one, with its arguments."""
        for client, names in self._programs:
            arguments = programs.arguments_of(process, names)
            if arguments is not None:
                yield client, arguments


def is_callers_own(runtime: Runtime, process: Process) -> bool:
    """Whether a process has the caller's home folder, and is no team's worker, which ends with its team."""
    if process.is_opaque or process.cwd is None:
        return False
    if files.real(process.home) != runtime.home:
        return False
    as_process = runtime._replace(env=process.env)
    return not any(map(as_process.worker_of, runtime.adapters.all))


def _says_headless(client: Client, arguments: Sequence[str]) -> bool:
    rule = client.headless
    if programs.has_option(arguments, rule.unless):
        return False
    if programs.has_option(arguments, rule.options):
        return True
    return any(programs.has_command(arguments, command) for command in rule.commands)
