"""Defines the base class of adapters and settings, which are TOML tables with typed keys.

pydantic validates them, but is imported only for that. Importing it takes longer than all the rest of a
cancel, which usually has nothing to validate: the bundled adapters are cached, and most users set nothing.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, Self, dataclass_transform, get_type_hints

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema

_key_types: dict[type, dict[str, Any]] = {}
_validators: dict[type, "TypeAdapter[Any]"] = {}


@dataclass_transform(kw_only_default=True)
class Table:
    """Holds the keys that its subclass annotates. It cannot be changed, and all instances share the defaults.

    Calling the class checks nothing. `validate` does, and refuses an unknown key, which is usually a typo.
    """

    def __init__(self, **given: Any) -> None:
        vars(self).update(given)

    @classmethod
    def validate(cls, data: object) -> Self:
        """Make a table from parsed TOML. Raises pydantic's ValidationError."""
        from pydantic import TypeAdapter

        if cls not in _validators:
            _validators[cls] = TypeAdapter(cls)
        table: Self = _validators[cls].validate_python(data)
        return table

    def check_together(self) -> None:
        """Raise ValueError if keys that are valid by themselves do not go together."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these keys changed, without checking them."""
        copy = type(self)()
        vars(copy).update(self.given_keys(), **changes)
        return copy

    def given_keys(self) -> dict[str, Any]:
        """Return the keys that were set, with their values."""
        return {name: value for name, value in vars(self).items() if name in key_types(type(self))}

    def all_keys(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in key_types(type(self))}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and type(other) is type(self) and other.all_keys() == self.all_keys()

    def __hash__(self) -> int:
        return hash((type(self), getattr(self, "name", None)))

    def __repr__(self) -> str:
        keys = ", ".join(f"{name}={value!r}" for name, value in self.all_keys().items())
        return f"{type(self).__name__}({keys})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} cannot be changed. Use replace({name}=...).")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        def build(given: dict[str, Any]) -> Table:
            table = cls()
            vars(table).update(given)
            table.check_together()
            return table

        fields = {}
        for name, annotation in key_types(cls).items():
            schema = handler.generate_schema(annotation)
            fields[name] = core_schema.typed_dict_field(schema, required=not hasattr(cls, name))
        keys = core_schema.typed_dict_schema(
            fields, extra_behavior="forbid", config={"regex_engine": "python-re"}
        )
        return core_schema.no_info_after_validator_function(build, keys)


def key_types(table: type[Table]) -> dict[str, Any]:
    """Map each key of a table to its annotation."""
    if table not in _key_types:
        _key_types[table] = get_type_hints(table, include_extras=True)
    return _key_types[table]


class Rules:
    """Stands in an annotation for pydantic's `Field`, and takes the same keywords."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic import Field

        return handler(Annotated[source, Field(**self.keywords)])


class Before:
    """Stands in an annotation for a function that converts a value before its type is checked."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self.function, handler(source))


class After:
    """Stands in an annotation for a function that checks a value of the right type. It raises ValueError."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function

    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(self.function, handler(source))
