"""What a model is trained to write for tool calls is read back as those calls, in every family's own format."""

import functools
import json

import pytest
from jsonschema import validate

from llm_studio.data.examples import Example
from llm_studio.errors import RunError
from llm_studio.inference.chat_prompts import ChatPrompts
from llm_studio.inference.params import ChatOptions, SamplingParams
from llm_studio.inference.sequence import SequenceState
from llm_studio.models.loader import ModelLoader
from llm_studio.models.ref import ModelRef
from llm_studio.serving.model_cache import ModelCache
from tests.support.families import FAMILIES
from tests.support.serving import request, serve
from tests.support.tables import assistant, tool, user

ASKED = [user("Weather?")]
UNIT = {"type": "object", "properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]}
UNIT["additionalProperties"] = False
TOOLS = [tool("get_weather", city="string", days="integer", where="object"), tool("set_unit", unit="string")]
WHOLE = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
CALLS = [
    {"name": "get_weather", "arguments": {"city": "  北京, {x}\n007\n", "days": 3, "where": {"near": [1, 2]}}},
    {"name": "set_unit", "arguments": {"unit": "42"}},
]


@pytest.fixture(scope="module")
def prompts_of(checkpoint):
    return functools.cache(lambda name: ChatPrompts(ModelLoader.from_ref(ModelRef(base=checkpoint(name)))))


class NoModel:
    def new_sequence(self, prompt, params, index):
        return SequenceState(prompt, (0, index), params.max_tokens, params)


def calling(calls):
    listed = [{"type": "function", "id": f"abcdefgh{n}", "function": call} for n, call in enumerate(calls)]
    return assistant("") | {"tool_calls": listed}


def tagged(*texts):
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)


def read_back(prompts, answer, *, cut=0, **options):
    """Returns every state of the reply of a model that writes, token by token, what it was trained to for `answer`."""
    options = ChatOptions(**{"tools": TOOLS} | options)
    reply = prompts.new_reply(NoModel(), ASKED, SamplingParams(max_tokens=999), options, truncate_history=False)
    example = Example("1", (), tuple(ASKED), answer, tools=tuple(TOOLS))
    (trained,), _ = prompts._tool_encoder.encode([example])  # noqa: SLF001
    assert trained.sides[0].prompt_ids.tolist() == reply.seq.prompt.prompt_ids.tolist()
    ids, states = trained.sides[0].completion_ids.tolist(), []
    end = next(n for n, token in enumerate(ids) if token in prompts.encoder.chat.eos_token_ids)
    for token in ids[: end - cut]:
        reply.seq.output_ids.append(token)
        states.append(reply.read())
    reply.seq.reached_eos, reply.seq.aborted = not cut, bool(cut)
    return [*states, reply.read()]


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_are_read_back_and_none_of_their_text_is_streamed(prompts_of, name):
    calls = CALLS[:1] if name in ("llama3", "gpt_oss") else CALLS  # Their templates write one call.
    states = read_back(prompts_of(name), calling(calls))
    assert states[-1].calls == calls
    assert {state.text.strip() for state in states if state.is_stable} == {""}
    *_, plain = read_back(prompts_of(name), assistant("It rains."))
    assert (plain.text.strip(), plain.calls) == ("It rains.", [])


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5"])
def test_what_is_no_whole_call_stays_text_and_a_demand_that_is_not_met_is_an_error(prompts_of, name):
    prompts = prompts_of(name)
    cut = read_back(prompts, calling(CALLS), cut=20)[-1]
    assert cut.calls == [] and "get_weather" in cut.text
    said = read_back(prompts, calling(CALLS) | {"content": "Let me look."}, parallel_tool_calls=False)[-1]
    assert (said.text.strip(), said.calls) == ("Let me look.", CALLS[:1])
    with pytest.raises(RunError, match="tool_choice demands"):
        read_back(prompts, assistant("No."), required_tools=["set_unit"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("llama3", '{"name": "Ada", "parameters": {"age": 36}}'),
        ("llama3", 'Send {"name": "set_unit", "parameters": {}}'),
        ("llama3", '{"name": "set_unit", "parameters": {}} would do it. Shall I?'),
        ("qwen3", tagged('{"name": "set_unit"}', WHOLE)),
        ("qwen3", tagged('{"arguments": {}, "name": "set_unit"}', WHOLE)),
        ("qwen3", tagged(WHOLE, '{"name": "set_unit", "arguments": [{"unit": "C"}, {"unit": "F"}]}')),
        ("qwen3", tagged('{"name": "set_unit", "arguments": {"unit": "\\ud83d"}}')),
        ("qwen3_5", tagged("<function=set_unit>\n</function>", "set_unit")),
    ],
)
def test_text_that_is_nearly_a_call_is_never_read_as_another(prompts_of, name, text):
    last = read_back(prompts_of(name), assistant(text))[-1]
    assert (last.text, last.calls) == (text, [])


@pytest.mark.parametrize("name", ["llama3", "qwen3", "mistral3", "gpt_oss", "gemma3"])
def test_a_random_model_is_held_to_a_required_call_and_to_a_schema(checkpoint, name):
    asked = request(ModelRef(base=checkpoint(name)), max_tokens=200, temperature=1)
    tools = [TOOLS[0], {"type": "function", "function": {"name": "set_unit", "description": "", "parameters": UNIT}}]
    forced = ChatOptions(tools=tools, required_tools=["set_unit"], parallel_tool_calls=False)
    unusable = ChatOptions(json_schema={"type": "array", "uniqueItems": True})
    called, refused, shaped = serve(
        ModelCache(), *(asked.with_changes(options=each) for each in (forced, unusable, ChatOptions(json_schema=UNIT)))
    )
    assert (called.finish_reason, called.text, called.tool_calls[0]["name"]) == ("tool_calls", "", "set_unit")
    validate(called.tool_calls[0]["arguments"], UNIT)
    validate(json.loads(shaped.text), UNIT)
    assert (refused.error_param, "uniqueItems" in refused.error) == ("response_format", True)
