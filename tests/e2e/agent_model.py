"""What tests/fixtures/agent was trained to write, and a tool for it to call."""

from harness import ROOT

AGENT = ROOT / "tests/fixtures/agent"

QUESTION = "What is the weather in Paris?"
PLAN = "I need a tool."
ARGUMENTS = '{"city": "Paris"}'
REPORT = "It is sunny in Paris."
GREETING = "Hello there."

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "get_weather", "description": "Tells the weather.", "parameters": CITY}
CLOCK = {"name": "get_time"}
# No grammar enforces `not`.
UNENFORCEABLE = CITY | {"properties": {"city": {"type": "string", "not": {"pattern": "^R"}}}}
