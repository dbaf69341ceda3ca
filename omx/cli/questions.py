"""Asks the user on a terminal: which agent is meant, and whether omx may go further."""

import sys
from collections.abc import Sequence

import typer

from omx import api
from omx.cancel.text import describe_choice
from omx.cli.output import ProgressLine, show
from omx.text import LONGEST_LIST


def with_questions(options: api.Options, progress: ProgressLine) -> api.Options:
    def answer_to(question: str, *above: str) -> str:
        progress.close()
        show([("plain", line) for line in above], err=True)
        typer.echo(question, nl=False, err=True)
        return sys.stdin.readline().strip()

    def ask(question: str, *above: str) -> bool:
        return answer_to(f"{question} [y/N] ", *above).lower() in ("y", "yes")

    def confirm(choices: Sequence[api.Choice]) -> bool:
        return ask("Stop all of these?", *(f"  {describe_choice(choice)}" for choice in choices))

    def choose(choices: Sequence[api.Choice]) -> api.Choice | None:
        numbered = {str(number): choice for number, choice in enumerate(choices[:LONGEST_LIST], 1)}
        lines = [f"{number}. {describe_choice(choice)}" for number, choice in numbered.items()]
        if older := len(choices) - len(numbered):
            lines.append(f"… and {older} older ones, which --session reaches.")
        question = f"Which one? [1-{len(numbered)}, or Enter for none] "
        answer = answer_to(question, *lines)
        while answer and answer not in numbered:
            answer = answer_to(question)
        return numbered.get(answer)

    def offer_setup(client: str, title: str) -> bool:
        from omx.install.text import install_lines

        if not ask(f"omx is not set up to halt {title}. Set it up now?"):
            return False
        result = api.setup(client, options=api.Options(program=options.program))
        show(install_lines(result), err=True)
        return not result.errors

    return options._replace(choose=choose, confirm=confirm, ask=ask, offer_setup=offer_setup)
