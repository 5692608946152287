"""Checks a call's arguments, and turns them into the proto's requests."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from weft import _pb as pb
from weft._messages import Message, Tool
from weft._settings import (
    ChatSettings,
    ConstraintSettings,
    Prompt,
    RequestSettings,
    SamplingSettings,
    ScoreSettings,
    TemplateSettings,
    TokenizeSettings,
)

_MESSAGES = TypeAdapter(list[Message])
_CHECKERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind)
    for kind in (ChatSettings, RequestSettings, ScoreSettings, TokenizeSettings)
}


def checked(settings: Mapping[str, object], kind: type) -> dict[str, Any]:
    """A copy of the settings. An unknown name or a wrong type is a ValueError that names it."""
    return dict(_CHECKERS[kind].validate_python(settings))


def take(fields: dict[str, Any], kind: type) -> dict[str, Any]:
    """Moves the settings of one kind out of `fields`."""
    return {name: fields.pop(name) for name in kind.__annotations__ if name in fields}


def generate_request(
    prompt: Prompt, schema: type | None, settings: Mapping[str, object]
) -> pb.GenerateRequest:
    fields = checked(settings, ChatSettings)
    prompt_field = _prompt_field(prompt, take(fields, TemplateSettings))
    sampling = pb.Sampling(**take(fields, SamplingSettings))
    constraint = _constraint(schema, take(fields, ConstraintSettings))
    return pb.GenerateRequest(**prompt_field, **fields, sampling=sampling, constraint=constraint)


def tokenize_request(prompt: Prompt, settings: Mapping[str, object]) -> pb.TokenizeRequest:
    fields = checked(settings, TokenizeSettings)
    prompt_field = _prompt_field(prompt, take(fields, TemplateSettings))
    return pb.TokenizeRequest(**prompt_field, **fields)


def require_messages(messages: Sequence[Message]) -> Sequence[Message]:
    """Keeps `chat` from taking a text for a raw prompt."""
    if isinstance(messages, str) or not messages:
        raise ValueError(
            'chat needs a list of messages, such as [{"role": "user", "content": "Hi"}]'
        )
    return messages


def _prompt_field(prompt: Prompt, template: dict[str, Any]) -> dict[str, Any]:
    if isinstance(prompt, bytes | Mapping):
        raise TypeError(
            f"a prompt is a str or a list of token ids or of messages, not {type(prompt).__name__}"
        )
    items: Sequence[Any] = prompt
    if len(items) > 0 and isinstance(items[0], Mapping):
        return {"chat": _chat(_MESSAGES.validate_python(prompt), template)}
    if template:
        raise ValueError(f"{', '.join(template)} can be set only if the prompt is some messages")
    if isinstance(prompt, str):
        return {"text": prompt}
    if len(items) > 0 and isinstance(items[0], str):
        raise TypeError("the prompt is a list of str; make one call for each of them")
    return {"tokens": pb.Tokens(ids=items)}


def _chat(messages: list[Message], template: dict[str, Any]) -> pb.Chat:
    tools = [_tool(tool) for tool in template.pop("tools", ())]
    choice = pb.ToolChoice(
        mode=f"MODE_{template.pop('tool_choice', 'auto').upper()}",
        names=template.pop("allowed_tools", ()),
    )
    # As text, the variables keep their order.
    template["template_variables_json"] = _json(template.pop("template_variables", {}))
    return pb.Chat(messages=map(_message, messages), tools=tools, tool_choice=choice, **template)


def _message(message: Message) -> pb.ChatMessage:
    calls = [asdict(call) for call in message.get("tool_calls", ())]
    fields: dict[str, Any] = {**message, "tool_calls": calls}
    return pb.ChatMessage(**fields)


def _tool(tool: Tool | type[BaseModel]) -> pb.Tool:
    if isinstance(tool, type):
        schema = _schema_of(tool)
        # The docstring describes the tool, and need not be in the prompt twice.
        schema.pop("description", None)
        description = inspect.cleandoc(tool.__doc__) if tool.__doc__ else None
        return pb.Tool(name=tool.__name__, description=description, parameters=_json(schema))
    fields: dict[str, Any] = dict(tool)
    if "parameters" in tool:
        fields["parameters"] = _json(tool["parameters"])
    return pb.Tool(**fields)


def _constraint(schema: type | None, kinds: dict[str, Any]) -> pb.Constraint:
    if not kinds.get("json_object"):
        kinds.pop("json_object", None)
    given = [*kinds] if schema is None else ["schema", *kinds]
    if len(given) > 1:
        raise ValueError(f"a request has at most one constraint, but got {' and '.join(given)}")
    if schema is not None:
        if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise TypeError("schema must be a pydantic model; pass a JSON schema as json_schema")
        return pb.Constraint(json_schema=_json(schema))
    if "json_schema" in kinds:
        return pb.Constraint(json_schema=_json(kinds["json_schema"]))
    if "choices" in kinds:
        return pb.Constraint(choices={"values": kinds["choices"]})
    return pb.Constraint(**kinds)


def _json(value: Mapping[str, Any] | type[BaseModel]) -> str:
    return json.dumps(_schema_of(value) if isinstance(value, type) else dict(value))


def _schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_ClosedObjects)


class _ClosedObjects(GenerateJsonSchema):
    """Forbids the keys that pydantic would drop, or a model could go on inventing them."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described = super().model_schema(schema)
        if "properties" in described:
            described.setdefault("additionalProperties", False)
        return described
