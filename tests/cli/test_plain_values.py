from types import SimpleNamespace

from omx.cli.plain_values import _LazyConverter


def test_a_typer_that_describes_its_parameters_differently_converts_them_itself():
    typers_own = SimpleNamespace(coerce=lambda value, **_: f"converted {value}", added_later=1)
    converter = _LazyConverter(object(), lambda: typers_own)
    assert (converter.coerce("text", param=None, ctx=None), converter.added_later) == ("converted text", 1)
