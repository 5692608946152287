"""The page at /, driven by a real browser."""

import json
import math
import re
import shutil
from contextlib import ExitStack
from http.client import HTTPConnection

import mock_hub
import pytest
from adapter_files import write_adapter
from agent_model import ARGUMENTS, GREETING, PLAN, QUESTION, REPORT, WEATHER
from clients import ENDLESS, MODEL, PROMPT, connect, post, wire
from harness import BUNDLED, PATIENCE, ROOT, TINY, Server, eventually, user
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.all

ASSETS = ROOT / "server/web/assets"
CHAT = "/v1/chat/completions"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
MARKUP = "<img src=x onerror=document.title=1><script>document.title=2</script><b>bold</b>"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => reportError(event.violatedDirective))
"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")  # Or else Playwright's own.
    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as opened,
    ):
        yield opened


@pytest.fixture
def visit(browser):
    """Opens the page. An exception, a breach of its policy or a foreign URL fails the test."""
    problems = []

    def open_page(server, **options):
        home = f"http://{server.addresses['http']}/"
        page = contexts.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith(home) or problems.append(sent.url))
        page.goto(home)
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not problems


def configure(page, **settings):
    for name, value in settings.items():
        field = page.locator(f"[name={name}]")
        if not field.is_visible():
            page.locator("details", has=field).locator("summary").click()
        field.fill(value if isinstance(value, str) else json.dumps(value))


def submit(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def finished(page, index):
    reply = page.get_by_role("article").nth(index)
    expect(reply.get_by_role("button", name="Replay")).to_be_visible()
    return reply


def say(page, text=PROMPT, **settings):
    """Gives the reply's element, once it is whole."""
    configure(page, **settings)
    earlier = page.get_by_role("article").count()
    submit(page, text)
    return finished(page, earlier)


def answer(reply):
    return reply.locator(".answer .tokens")


def verdict(reply):
    reply.get_by_role("button", name="Replay").click()
    expect(reply.get_by_role("status")).to_have_attribute("aria-busy", "false")
    return reply.get_by_role("status").text_content()


def api_choice(server, **fields):
    status, reply = post(server, user(PROMPT) | fields, CHAT)
    assert status == 200, reply
    return reply["choices"][0]


def headers_of(server, path):
    connection = HTTPConnection(server.addresses["http"], timeout=PATIENCE)
    try:
        connection.request("GET", path)
        return connection.getresponse().headers
    finally:
        connection.close()


def test_a_chat_says_what_the_api_says(visit, server):
    page = visit(server)
    sampling = {"temperature": 0.9, "top_k": 30, "seed": 2**63 + 1, "max_tokens": 24}
    messages = [{"role": "system", "content": "Tell a story."}]
    configure(page, system="Tell a story.", **sampling)
    for text in [PROMPT, "Go on."]:
        messages += user(text)["messages"]
        with page.expect_request(f"**{CHAT}") as sent:
            reply = say(page, text)
        body = sent.value.post_data_json
        assert body["stream"] and body["messages"] == messages and "top_p" not in body
        content = api_choice(server, messages=messages, **sampling)["message"]["content"]
        assert answer(reply).text_content() == content
        messages.append({"role": "assistant", "content": content})
    assert verdict(reply).startswith("Same bits")

    page.get_by_role("button", name="New chat").click()
    with page.expect_request(f"**{CHAT}") as sent:
        say(page)
    assert sent.value.post_data_json["messages"] == messages[:2]


def test_reasoning_is_folded_and_a_call_can_be_answered(visit, agent):
    page = visit(agent)
    reply = say(page, QUESTION, temperature=0, tools=[WEATHER])
    reasoning = reply.locator(".reasoning .tokens")
    expect(reasoning).to_be_hidden()
    reply.get_by_text("Reasoning").click()
    expect(reasoning).to_be_visible()
    assert (reasoning.text_content(), answer(reply).text_content()) == (PLAN, "")
    expect(reply.locator(".call .code")).to_have_text(f"get_weather {ARGUMENTS}")
    reply.locator(".raw summary").click()
    expect(reply.get_by_label("All tokens")).to_contain_text("</tool_call><|im_end|>")

    reply.get_by_label("Result").fill("sunny")
    with page.expect_request(f"**{CHAT}") as sent:
        reply.get_by_role("button", name="Send results").click()
    assert answer(finished(page, 1)).text_content() == REPORT
    _, called, result = sent.value.post_data_json["messages"]
    assert (result["tool_call_id"], result["content"]) == (called["tool_calls"][0]["id"], "sunny")
    expect(reply.get_by_role("button", name="Send results")).to_be_hidden()


def test_a_schema_holds_and_a_character_may_take_several_tokens(visit, agent):
    page = visit(agent)
    reply = say(page, "Hi", temperature=0, schema={"const": "é😀"})
    assert answer(reply).locator("span").all_text_contents() == ['"', "é", "😀", '"']
    answer(reply).get_by_text("😀").hover()
    chosen = page.get_by_role("tooltip").locator(".chosen .code")
    expect(chosen).to_have_text([f"bytes:\\x{byte:x}" for byte in "😀".encode()])


def test_tokens_show_their_probability_and_alternatives(visit, server):
    sampling = {"temperature": 1, "seed": 3, "max_tokens": 24}
    tokens = api_choice(server, logprobs=True, top_logprobs=5, **sampling)["logprobs"]["content"]
    page = visit(server)
    reply = say(page, **sampling)
    spans = answer(reply).locator("span")
    floors = {"sure": 0.9, "likely": 0.5, "open": 0.1, "rare": 0}
    bands = [
        next(band for band, floor in floors.items() if math.exp(token["logprob"]) > floor)
        for token in tokens
    ]
    assert len(set(bands)) > 1
    expect(spans).to_have_class(bands)

    popup = page.get_by_role("tooltip")

    def expect_alternatives_of(token):
        expect(popup).to_contain_text(f"logprob {token['logprob']:.4f}")
        for rank, other in enumerate(token["top_logprobs"]):
            row = popup.locator("li").nth(rank).text_content()
            assert other["token"].strip() in row and f"{math.exp(other['logprob']):.1%}" in row

    spans.nth(3).hover()
    expect_alternatives_of(tokens[3])
    page.mouse.move(0, 0)
    expect(popup).to_be_hidden()

    reply.get_by_role("button", name="Replay").press("Shift+Tab")
    for key, index in [("Home", 0), ("ArrowRight", 1), ("End", -1), ("ArrowLeft", -2)]:
        page.keyboard.press(key)
        expect_alternatives_of(tokens[index])
    expect(page.locator("#announcer")).to_contain_text("Likeliest")
    page.keyboard.press("Escape")
    expect(popup).to_be_hidden()
    page.keyboard.press("Tab")
    expect(reply.get_by_role("button", name="Replay")).to_be_focused()


def test_a_replay_finds_the_same_bits_and_notices_any_others(visit, server):
    page = visit(server)
    reply = say(page, temperature=1, max_tokens=12)
    count = int(reply.locator(".raw summary").text_content().split()[0])
    configure(page, temperature=0.1)
    with page.expect_request(f"**{CHAT}") as sent:
        assert verdict(reply).startswith(f"Same bits: {count} of {count} tokens")
    assert {"seed", "template_time", "expected_fingerprint"} <= sent.value.post_data_json.keys()

    def replay_with(pattern, change):
        """No server differs from itself, so this changes the stream on its way."""
        page.route(
            f"**{CHAT}",
            lambda route: route.fulfill(
                body=re.sub(pattern, change, route.fetch().text(), count=1)
            ),
            times=1,
        )
        return verdict(reply)

    different = f"Different: {count - 1} of {count} tokens have equal ids and logprobs. At token 1,"
    one_bit = replay_with(
        r'(?<="logprob":)[^,]+', lambda found: repr(math.nextafter(float(found[0]), -math.inf))
    )
    assert one_bit.startswith(f"{different} logprob")
    assert replay_with(r'(?<="token_ids":\[)\d+', "99999").startswith(f"{different} id")


def test_an_adapter_answers_and_a_replay_says_when_it_has_changed(visit, tmp_path):
    red, blue = write_adapter(tmp_path / "red", 1), write_adapter(tmp_path / "blue", 2)
    sampling = {"temperature": 0, "max_tokens": 16}
    with Server(BUNDLED, f"--lora=red={red}", "--lora-folder", tmp_path) as server:
        page = visit(server.ready())
        expect(page.get_by_role("option")).to_have_text([MODEL, "red (adapter)"])
        page.get_by_label("Model or adapter").select_option("red")
        reply = say(page, **sampling)
        tuned, plain = (api_choice(server, model=name, **sampling) for name in ("red", MODEL))
        assert answer(reply).text_content() == tuned["message"]["content"]
        assert tuned["message"] != plain["message"]

        swap = {"lora_name": "red", "lora_path": str(blue), "load_inplace": True}
        assert post(server, swap, "/v1/load_lora_adapter")[0] == 200
        assert re.match("Not compared: .*fingerprint", verdict(reply))


def test_stop_ends_a_reply_which_can_still_be_replayed(visit, real_model):
    with Server(real_model) as server:
        page = visit(server.ready())
        configure(page, schema={"type": "array", "items": {"const": 1}, "minItems": 2000})
        submit(page, "Count.")
        expect(answer(page)).to_contain_text("1,")
        page.get_by_role("button", name="Stop").click()
        reply = finished(page, 0)
        expect(reply).to_contain_text("stopped early")
        assert verdict(reply).startswith("Same bits")
        eventually(server.is_idle)


def test_it_asks_for_the_key(visit):
    with Server(BUNDLED, "--api-key", "open-sesame") as server:
        assert server.ready().get("/web/stats")[0] == 401
        refusal = json.loads(server.get("/v1/models", headers={"x-api-key": "wrong"})[1])
        page = visit(server)
        urls = []
        page.on("request", lambda sent: urls.append(sent.url))
        key = page.get_by_label("API key")
        expect(key).to_be_focused()
        key.fill("wrong")
        key.press("Enter")
        expect(page.locator("#key-error")).to_have_text(refusal["error"]["message"])
        key.fill("open-sesame")
        key.press("Enter")
        expect(page.locator("#connection")).to_have_text(MODEL)
        assert answer(say(page, temperature=0, max_tokens=4)).text_content()
        expect(key).to_be_hidden()
        assert "sesame" not in json.dumps([urls, page.url, page.context.storage_state()])


def test_html_stays_text(visit, agent):
    page = visit(agent)
    reply = say(page, "Hi", temperature=0, schema={"const": MARKUP})
    assert answer(reply).text_content() == json.dumps(MARKUP)
    say(page, MARKUP, schema="", max_tokens=2)
    assert page.locator(".question").last.text_content() == MARKUP
    assert page.locator("#turns :is(img, script, b)").count() == 0
    assert page.title() == "Weft"


def test_errors_are_shown_and_the_message_is_kept(visit, server):
    page = visit(server)
    error = page.locator("#chat-error")
    configure(page, schema="{")
    submit(page, PROMPT)
    expect(error).to_contain_text("Schema: ")
    configure(page, schema="", top_p=7)
    submit(page, PROMPT)
    expect(error).to_have_text(
        post(server, user(PROMPT) | {"top_p": 7}, CHAT)[1]["error"]["message"]
    )
    expect(page.get_by_label("Message", exact=True)).to_have_value(PROMPT)
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_model_with_no_chat_template_says_so(visit):
    with Server(TINY) as server:
        page = visit(server.ready())
        submit(page, PROMPT)
        expect(page.locator("#chat-error")).to_contain_text("--chat-template")


def test_it_waits_for_a_model_that_is_loading(visit, hub):
    hub.open.clear()
    with Server(mock_hub.NAME, env=hub.env) as server:
        status, body = server.get("/web/stats")
        assert status == 503
        page = visit(server)
        expect(page.locator("#connection")).to_have_text(json.loads(body)["error"]["message"])
        hub.open.set()
        expect(page.locator("#connection")).to_have_text(mock_hub.NAME)


def test_the_charts_follow_the_load_while_the_tab_is_shown(visit):
    with Server(BUNDLED, "--max-running", 2) as server:
        page = visit(server.ready())
        speed, queue, cache = (page.get_by_role("figure").nth(index) for index in range(3))
        expect(page.locator("figure b")).to_have_text(["0", "0 running", "0.0%"])
        with connect(server) as load:
            load.sendall(wire(ENDLESS))
            expect(speed.locator("b")).to_have_text(re.compile("^[1-9]"))
            expect(queue).to_contain_text(re.compile(r"2 running\s+[1-9]\d* waiting"))
            for chart in (speed, queue, cache):
                above_zero = re.compile(r",0")
                expect(chart.locator("polyline").first).to_have_attribute("points", above_zero)

        page.clock.install()
        page.add_init_script("""
            Object.defineProperty(document, "hidden", { value: true, configurable: true });
            window.fetches = 0;
            const send = fetch;
            window.fetch = (...given) => { fetches++; return send(...given); };
        """)
        page.reload()
        page.clock.run_for(5000)
        assert page.evaluate("fetches") == 0
        page.evaluate("delete document.hidden")
        expect(page.locator("#connection")).to_have_text(MODEL)


def test_a_phone_needs_no_sideways_scroll_and_a_tap_shows_alternatives(visit, agent):
    page = visit(agent, **PHONE)
    reply = say(page, "Hi", temperature=0, schema={"const": "x" * 80})
    say(page, "y" * 80, schema="", max_tokens=2)
    answer(reply).locator("span").nth(30).tap()
    expect(page.get_by_role("tooltip")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert page.locator("#scroller").evaluate("node => node.scrollWidth <= node.clientWidth")
    page.get_by_role("link", name="Settings").tap()
    expect(page.get_by_label("Temperature")).to_be_in_viewport()


def luminance(colour):
    """As WCAG defines it."""
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_stays_legible(visit, agent, scheme):
    page = visit(agent, color_scheme=scheme)
    assert answer(say(page, "Hi", temperature=0)).text_content() == GREETING
    colours = "node => [getComputedStyle(node).color, getComputedStyle(node).backgroundColor]"
    for selector in ["body", "#send", "#legend .likely", "#legend .open", "#legend .rare"]:
        ink, paper = map(luminance, page.locator(selector).evaluate(colours))
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5, selector
        assert selector != "body" or (paper < ink) == (scheme == "dark")


def test_every_file_is_served_under_the_policy(server):
    for file in ASSETS.iterdir():
        path = "/" if file.name == "index.html" else f"/web/{file.name}"
        assert server.get(path) == (200, file.read_text())
        headers = headers_of(server, path)
        assert headers.get_content_type() == TYPES[file.suffix]
        assert headers["Content-Security-Policy"] == POLICY
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Referrer-Policy"] == "no-referrer"
        assert headers["Cache-Control"] == "no-cache"
    assert server.get("/web/missing.js")[0] == 404


def test_a_flag_turns_it_off():
    with Server(BUNDLED, "--page", "off") as server:
        assert server.ready().get("/v1/models")[0] == 200
        for path in ["/", "/web/main.js", "/web/stats"]:
            assert server.get(path)[0] == 404, path
