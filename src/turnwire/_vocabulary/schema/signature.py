"""A function's signature and docstring, as a tool's schema. This module imports pydantic."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo

from turnwire._vocabulary.codec.json_text import JsonObject, dump_json
from turnwire._vocabulary.errors import ToolDefinitionError
from turnwire._vocabulary.schema.kinds import nullable_properties
from turnwire._vocabulary.schema.user_types import UserType, portable, undescribable


class Signature:
    def __init__(
        self, function: Callable[..., object], name: str, scope: Mapping[str, object]
    ) -> None:
        self._function = function
        described = function.func if isinstance(function, partial) else function
        docstring = docstring_parser.parse(inspect.getdoc(described) or "")
        paragraphs = (docstring.short_description, docstring.long_description)
        separator = "\n\n" if docstring.blank_after_short_description else "\n"
        self.description = separator.join(filter(None, paragraphs)) or None
        notes = {note.arg_name: note.description for note in docstring.params}

        label = f"The tool {name!r}"
        # What a partial has bound is the application's, and not for the model to override.
        bound = function.keywords if isinstance(function, partial) else {}
        try:
            parameters = inspect.signature(function).parameters.values()
            self._parameters = [entry for entry in parameters if entry.name not in bound]
            names = getattr(inspect.unwrap(described), "__globals__", {})
            fields = {
                # An alias allows any name, even one that pydantic keeps for itself.
                f"p{position}": _field(entry, notes.get(entry.name), label, {**names, **scope})
                for position, entry in enumerate(self._parameters)
            }
            config = pydantic.ConfigDict(extra="forbid")
            model = pydantic.create_model("Arguments", __config__=config, **fields)
        except ToolDefinitionError:
            raise
        except (pydantic.PydanticUserError, NameError, TypeError, ValueError) as error:
            raise undescribable(label, error) from error
        self.arguments: UserType[pydantic.BaseModel] = UserType(model, label)

    def bind(self, written: JsonObject, *, keep_nulls: bool) -> Callable[[], object]:
        """Validate what a model wrote, or raise `ValueError`."""
        # Null means absent, except where the parameter has no default to fall back on.
        if None in written.values():
            kept = {entry.name for entry in self._parameters if entry.default is entry.empty}
            kept |= nullable_properties(self.arguments.schema) if keep_nulls else set()
            written = {k: value for k, value in written.items() if value is not None or k in kept}
        values = self.arguments.validate(dump_json(written))
        given, positional, keywords = values.model_fields_set, [], {}
        for entry, (field, value) in zip(self._parameters, vars(values).items(), strict=True):
            if field not in given and not isinstance(entry.default, FieldInfo):
                value = value if entry.default is entry.empty else entry.default
            if entry.kind is entry.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[entry.name] = value
        return partial(self._function, *positional, **keywords)


def _field(entry: inspect.Parameter, note: str | None, label: str, names: dict[str, Any]) -> Any:
    if entry.kind in (entry.VAR_POSITIONAL, entry.VAR_KEYWORD):
        raise ToolDefinitionError(
            f"{label} takes {entry}. Name each parameter, or use Tool.from_schema."
        )
    if entry.annotation is entry.empty:
        remedy = "Use tool(instance.method)." if entry.name == "self" else "Add one."
        raise ToolDefinitionError(f"{label} has no type annotation on {entry.name!r}. {remedy}")
    holder = type("Holder", (), {"__annotations__": {"hint": entry.annotation}})
    hint = typing.get_type_hints(holder, names, names, include_extras=True)["hint"]
    described = {"description": note} if note else {}
    field = pydantic.Field(alias=entry.name, **typing.cast("dict[str, Any]", described))
    return Annotated[portable(hint), field], ... if entry.default is entry.empty else entry.default
