"""Real clients, with their defaults, call a tool, report its result, and give a typed answer."""

import asyncio
import json
import os

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from agent_model import AGENT, QUESTION, REPORT
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

MODEL = AGENT.name

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Place(pydantic.BaseModel):
    city: str


PARIS = Place(city="Paris")


@pytest.fixture(autouse=True)
def environment(agent, monkeypatch):
    """Points every client at the server, and lets none send anything elsewhere."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(
            ("OPENAI_", "ANTHROPIC_", "LANGCHAIN_", "LANGSMITH_")
        ):
            monkeypatch.delenv(name)
    address = f"http://{agent.addresses['http']}"
    monkeypatch.setenv("OPENAI_BASE_URL", f"{address}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", address)
    for name in "OPENAI_API_KEY", "ANTHROPIC_API_KEY":
        monkeypatch.setenv(name, "unused")
    agents.set_tracing_disabled(True)


@pytest.fixture(scope="module")
def loop():
    """The Agents SDK keeps its connections from run to run, so all runs need one event loop."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def get_weather():
    """A tool that must be called once, for Paris."""
    asked = []

    def get_weather(city: str) -> str:
        """Tells the weather in a city."""
        asked.append(city)
        return "sunny"

    yield get_weather
    assert asked == ["Paris"]


def test_openai_chat(get_weather, stream):
    completions = openai.OpenAI().chat.completions
    messages = [{"role": "user", "content": QUESTION}]

    def ask(**fields):
        if not stream:
            return completions.parse(model=MODEL, messages=messages, **fields).choices[0].message
        with completions.stream(model=MODEL, messages=messages, **fields) as events:
            return events.get_final_completion().choices[0].message

    assert ask(response_format=Place).parsed == PARIS
    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    message = ask(tools=tools)
    (call,) = message.tool_calls
    result = get_weather(call.function.parsed_arguments.city)
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert ask(tools=tools).content == REPORT


def test_openai_responses(get_weather, stream):
    responses = openai.OpenAI().responses
    items = [{"role": "user", "content": QUESTION}]

    def ask(**fields):
        if not stream:
            return responses.parse(model=MODEL, input=items, **fields)
        with responses.stream(model=MODEL, input=items, **fields) as events:
            return events.get_final_response()

    assert ask(text_format=Place).output_parsed == PARIS
    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    *_, call = output = ask(tools=tools).output
    result = get_weather(**json.loads(call.arguments))
    items += [*output, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    assert ask(tools=tools).output_text == REPORT


def test_anthropic(get_weather, stream):
    client = anthropic.Anthropic()
    asked = {"model": MODEL, "max_tokens": 200, "messages": [{"role": "user", "content": QUESTION}]}
    tools = [anthropic.beta_tool(get_weather)]
    last = client.beta.messages.tool_runner(**asked, tools=tools, stream=stream).until_done()
    assert last.content[0].text == REPORT
    if stream:
        with client.messages.stream(**asked, output_format=Place) as events:
            assert events.get_final_message().parsed_output == PARIS
    else:
        assert client.messages.parse(**asked, output_format=Place).parsed_output == PARIS


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_langchain(get_weather, stream):
    model = ChatOpenAI(model=MODEL, streaming=stream)
    weather = tool(get_weather)
    messages = [HumanMessage(QUESTION)]
    assert model.with_structured_output(Place).invoke(messages) == PARIS
    messages.append(model.bind_tools([weather]).invoke(messages))
    messages += [weather.invoke(call) for call in messages[-1].tool_calls]
    assert model.bind_tools([weather]).invoke(messages).content == REPORT


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
@pytest.mark.parametrize("wanted", [REPORT, PARIS], ids=["text", "typed"])
def test_pydantic_ai(loop, get_weather, provider, wanted, stream):
    async def run():
        agent = pydantic_ai.Agent(
            f"{provider}:{MODEL}", tools=[get_weather], output_type=type(wanted)
        )
        async with agent:
            if not stream:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    assert loop.run(run()) == wanted


@pytest.mark.parametrize("wanted", [REPORT, PARIS], ids=["text", "typed"])
def test_openai_agents(loop, get_weather, wanted, stream):
    tools = [agents.function_tool(get_weather)]
    agent = agents.Agent(name="forecaster", model=MODEL, tools=tools, output_type=type(wanted))

    async def run():
        if not stream:
            return (await agents.Runner.run(agent, QUESTION)).final_output
        result = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result.final_output

    assert loop.run(run()) == wanted
