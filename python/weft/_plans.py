"""Each call of the clients, as a plan."""

import operator
import os
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from google.protobuf.message import Message as ProtoMessage

from weft import _pb as pb
from weft._errors import WeftError
from weft._failover import Failover, Plan, combine
from weft._requests import checked, take, tokenize_request
from weft._responses import read
from weft._results import Adapter, Model, Parsed, Reply, Score
from weft._settings import Prompt, RequestSettings, ScoreSettings
from weft._transcript import Transcript


def generate(
    failover: Failover, request: pb.GenerateRequest, schema: type[Parsed] | None
) -> Plan[Reply[Parsed]]:
    transcript = Transcript(request, schema)
    yield from failover.complete("GenerateStream", transcript)
    return transcript.reply()


def tokenize(failover: Failover, request: pb.TokenizeRequest) -> Plan[list[int]]:
    response = yield from _unary(failover, "Tokenize", request)
    return list(pb.TokenizeResponse.FromString(response).token_ids)


def detokenize(failover: Failover, token_ids: Sequence[int], skip_special: bool) -> Plan[str]:
    request = pb.DetokenizeRequest(token_ids=token_ids, skip_special_tokens=skip_special)
    response = yield from _unary(failover, "Detokenize", request)
    return pb.DetokenizeResponse.FromString(response).text


def get_model(failover: Failover, name: str) -> Plan[Model]:
    response = yield from _unary(failover, "GetModel", pb.GetModelRequest(model=name))
    model = pb.GetModelResponse.FromString(response)
    return read(Model, model, adapters=tuple(read(Adapter, each) for each in model.adapters))


def score(
    failover: Failover,
    prompt: Prompt,
    continuation: str | Sequence[int],
    settings: Mapping[str, object],
) -> Plan[Score]:
    template = checked(settings, ScoreSettings)
    fields = take(template, RequestSettings)
    request = tokenize_request(prompt, template)
    if isinstance(continuation, str):
        before, after = yield from _split_text(failover, request, continuation)
    else:
        before, after = (yield from _prompt_tokens(failover, request)), list(continuation)
    return (yield from _score_tokens(failover, before, after, fields))


def rescore(
    failover: Failover, reply: Reply[Any], choice: int, settings: Mapping[str, object]
) -> Plan[Score]:
    if not 0 <= choice < len(reply.choices):
        raise ValueError(f"choice is {choice}; it must be from 0 to {len(reply.choices) - 1}")
    asked = pb.GenerateRequest.FromString(reply._request)
    fields = {
        "model": asked.model,
        "cache_salt": asked.cache_salt,
        "top_logprobs": asked.top_logprobs,
    }
    fields |= checked(settings, RequestSettings)
    kind = str(asked.WhichOneof("input"))
    request = pb.TokenizeRequest(template_time=asked.template_time, **{kind: getattr(asked, kind)})
    before = [*(yield from _prompt_tokens(failover, request)), *asked.resume_token_ids]
    return (yield from _score_tokens(failover, before, reply.choices[choice].token_ids, fields))


def load_adapter(
    failover: Failover, name: str, path: str | os.PathLike[str], replace: bool
) -> Plan[dict[str, Adapter]]:
    request = pb.LoadAdapterRequest(name=name, path=os.fspath(path), replace=replace)
    responses = yield from _at_every_server(failover, "LoadAdapter", request)
    return {
        address: read(Adapter, pb.LoadAdapterResponse.FromString(response).adapter)
        for address, response in responses.items()
    }


def unload_adapter(failover: Failover, name: str) -> Plan[None]:
    yield from _at_every_server(failover, "UnloadAdapter", pb.UnloadAdapterRequest(name=name))


class _UnaryExchange:
    def __init__(self, request: ProtoMessage) -> None:
        self._request = request
        self.response = b""
        self.is_whole = False

    def ask(self) -> bytes:
        return self._request.SerializeToString()

    def receive(self, message: bytes) -> None:
        self.response, self.is_whole = message, True


def _unary(
    failover: Failover, method: str, request: ProtoMessage, only: str | None = None
) -> Plan[bytes]:
    exchange = _UnaryExchange(request)
    yield from failover.complete(method, exchange, only)
    return exchange.response


def _at_every_server(
    failover: Failover, method: str, request: ProtoMessage
) -> Plan[dict[str, bytes]]:
    """A server that fails does not keep the request from the others, nor use up their time."""
    responses, errors = {}, []
    for address in failover.connection.addresses:
        try:
            own_deadline = Failover(failover.connection)
            responses[address] = yield from _unary(own_deadline, method, request, only=address)
        except WeftError as error:
            errors.append(error)
    if errors:
        failure = combine(errors)
        done = f" (it succeeded at {', '.join(responses)})" if responses else ""
        raise type(failure)(failure.code, failure.message + done)
    return responses


def _prompt_tokens(failover: Failover, request: pb.TokenizeRequest) -> Plan[list[int]]:
    if request.HasField("tokens"):
        return list(request.tokens.ids)
    return (yield from tokenize(failover, request))


def _split_text(
    failover: Failover, request: pb.TokenizeRequest, continuation: str
) -> Plan[tuple[list[int], list[int]]]:
    """Tokenizes the two together, and cuts where that differs from the prompt's own tokens."""
    if request.HasField("tokens"):
        raise TypeError("after a prompt of token ids, the continuation must be token ids too")
    if not request.HasField("template_time"):
        # The template must see the same time twice.
        request.template_time = int(time.time())
    alone = yield from tokenize(failover, request)
    if request.HasField("text"):
        request.text += continuation
    elif request.chat.continue_final_message:
        request.chat.messages[-1].content += continuation
    else:
        request.chat.messages.add(role="assistant", content=continuation)
        request.chat.continue_final_message = True
    joined = yield from tokenize(failover, request)
    shared = len(list(takewhile(bool, map(operator.eq, alone, joined))))
    return joined[:shared], joined[shared:]


def _score_tokens(
    failover: Failover, before: Sequence[int], after: Sequence[int], fields: Mapping[str, Any]
) -> Plan[Score]:
    if not before:
        raise ValueError("the prompt has no token of its own, and a first token has no logprob")
    tokens = pb.Tokens(ids=[*before, *after])
    request = pb.GenerateRequest(tokens=tokens, max_tokens=0, prompt_logprobs=True, **fields)
    reply: Reply[Any] = yield from generate(failover, request, None)
    return Score(tuple(before), reply.prompt_logprobs[len(before) - 1 :], reply.fingerprint)
