"""Counts what calls have used, in a form that can be added up, stored as JSON, and priced later."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Spent = Mapping[str, int]  # by "FIELD SIZE MODEL"
# Some models cost more from a certain length of prompt on. So calls are only added up with others of their
# size, and each such threshold is a multiple of this.
_SIZE_STEP = 8000
Summary = dict[str, Any]
_RECENT_CALLS = 8


class Tokens(NamedTuple):
    """Counts tokens by the kinds that have prices of their own. No token is of two kinds."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @classmethod
    def of(cls, **figures: object) -> "Tokens":
        """Take whatever is no count for zero."""
        return cls(**{kind: value for kind, value in figures.items() if isinstance(value, int) and value > 0})

    @classmethod
    def out_of(cls, total: int, **figures: object) -> "Tokens":
        """Take what the other kinds leave of a total for new input."""
        others = cls.of(**figures)
        return others._replace(input=max(0, total - sum(others)))


def one_call(model: object, tokens: Tokens) -> Spent:
    size = max(0, sum(tokens) - tokens.output - 1) // _SIZE_STEP
    name = model if isinstance(model, str) else ""
    return {f"{field} {size} {name}": n for field, n in (tokens._asdict() | {"calls": 1}).items() if n}


def added(parts: Iterable[Spent], less: Spent | None = None) -> Spent:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return dict(total - Counter(less))


def alike_calls(spent: Spent) -> Iterator[tuple[str, int, Tokens]]:
    """Yield a model, a number of its calls that are about one size, and all their tokens."""
    groups: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for key, amount in spent.items():
        field, size, model = key.split(" ", 2)
        groups[model, size][field] = amount
    for (model, _), fields in groups.items():
        yield model, fields.pop("calls", 1), Tokens(**fields)


class Usage(NamedTuple):
    """Counts a session's work, with that of its subagents, since its user last typed or answered."""

    since: float | None
    calls: int | None  # None if it has made some that cannot be counted
    tokens: int
    spent: Spent = {}


def add_usage(summary: Summary, usage: Usage, less: Sequence[Any] = (0, 0, None)) -> None:
    """Add calls to a summary. `less` has the calls, the tokens and the spending that they replace."""
    calls, tokens, spent = less
    summary["calls"] = summary.get("calls", 0) + (usage.calls or 0) - calls
    summary["tokens"] = summary.get("tokens", 0) + usage.tokens - tokens
    summary["spent"] = added([summary.get("spent", {}), usage.spent], spent)


def restart_usage(summary: Summary) -> None:
    summary.update(calls=0, tokens=0, spent={}, recent={})


def usage_of_calls(*calls: tuple[object, Tokens]) -> Usage:
    """Count these calls, each given as its model and its tokens."""
    spent = added(one_call(*call) for call in calls)
    return Usage(None, len(calls), sum(sum(tokens) for _, tokens in calls), spent)


def count_once(summary: Summary, call_id: str | None, usage: Usage) -> None:
    """Add a call that may have several rows, of which the last has the final figures."""
    recent = summary.setdefault("recent", {})
    add_usage(summary, usage, recent.get(call_id, (0, 0, None)))
    if call_id:
        recent[call_id] = usage[1:]
    if len(recent) > _RECENT_CALLS:
        del recent[next(iter(recent))]


def total_usage(summaries: Sequence[Summary], since: float | None) -> Usage:
    """Add up what `add_usage` has put into these summaries."""
    calls, tokens = (sum(summary.get(key, 0) for summary in summaries) for key in ("calls", "tokens"))
    return Usage(since, calls, tokens, added(summary.get("spent", {}) for summary in summaries))


def usage_from_first_call(summaries: Sequence[Summary]) -> Usage:
    """Add up summaries of a span, and date the total by the first row that it has admitted."""
    moments = [summary["first"] for summary in summaries if "first" in summary]
    return total_usage(summaries, min(moments, default=None))
