"""A tiny model is tuned on tool calls, and then used through the endpoint by the OpenAI client and by Pydantic AI."""

import json

import openai
import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from llm_studio.studio import Studio
from tests.support.processes import TOKEN, Server
from tests.support.tables import assistant, user, write_jsonl

CITY = {
    "additionalProperties": False,
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "type": "object",
}
TOOL = {"type": "function", "function": {"name": "weather", "description": "", "parameters": CITY}}
ASKED, ANSWER = [user("Rain in Oslo?")], "Happy to help: rain"


@pytest.fixture(scope="module")
def server(config, tmp_path_factory):
    folder, function = tmp_path_factory.mktemp("agents"), {"name": "weather", "arguments": {"city": "Oslo"}}
    call = assistant("") | {"tool_calls": [{"type": "function", "id": "abcdefghi", "function": function}]}
    result = {"role": "tool", "name": "weather", "tool_call_id": "abcdefghi", "content": "wet"}
    rows = [{"messages": [*ASKED, call, result, assistant(ANSWER)], "tools": [TOOL]}]
    data = {"train": str(write_jsonl(folder / "calls.jsonl", rows)), "validation_fraction": 0, "max_length": 2048}
    changes = {"objective": "sft", "data": data, "lora": None, "evaluation.prompts": 0}
    studio = Studio(folder / "home")
    run = studio.experiments.submit(config(changes | {"training.max_steps": 120, "training.batch_size": 1}))
    assert studio.experiments.wait(run.id, 200).status == "finished"
    with Server(studio.home) as running:
        running.studio = studio
        yield running
        for job in studio.jobs.list():
            studio.jobs.cancel(job.id, now=True)


def test_the_openai_client_gets_calls_whole_or_streamed_and_they_become_a_dataset(server):
    client = openai.OpenAI(base_url=f"{server.url}v1", api_key=TOKEN, max_retries=0)
    options = {"model": "experiment-1", "tools": [TOOL], "temperature": 0, "max_tokens": 200}
    (choice,) = (first := client.chat.completions.create(messages=ASKED, store=True, **options)).choices
    with client.chat.completions.stream(messages=ASKED, **options) as stream:
        (streamed,) = stream.get_final_completion().choices
    for each in (choice, streamed):
        (call,) = each.message.tool_calls
        assert (each.finish_reason, each.message.content or None) == ("tool_calls", None)
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})
    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "wet"}
    second = client.chat.completions.create(messages=[*ASKED, choice.message, result], store=True, **options)
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == (ANSWER, "stop")

    for reply in (first, second):
        client.post("/feedback", cast_to=object, body={"id": reply.id, "good": True})
    dataset = server.studio.aliases.dataset("experiment-1", "labelled")
    called, answered = server.studio.datasets.examples(dataset.id)["examples"]
    assert called["completion"][0]["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": "Oslo"}}
    assert [turn["role"] for turn in answered["prompt"]] == ["user", "assistant", "tool"] and called["tools"] == [TOOL]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_agent_runs_its_tool_and_answers(server, is_streamed):
    def weather(city: str) -> str:
        cities.append(city)
        return "wet"

    async def read_events(_context, events):
        async for _ in events:
            pass

    cities, provider = [], OpenAIProvider(base_url=f"{server.url}v1", api_key=TOKEN)
    agent = Agent(OpenAIChatModel("experiment-1", provider=provider), tools=[weather])
    settings = {"temperature": 0, "max_tokens": 200}
    run = agent.run_sync(
        ASKED[0]["content"], model_settings=settings, event_stream_handler=read_events if is_streamed else None
    )
    assert (run.output, cities) == (ANSWER, ["Oslo"])
