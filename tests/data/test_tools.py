"""Tool definitions, tool calls and reasoning, in the forms that public datasets have."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from llm_studio.data.reasoning import split_tags
from tests.support.tables import assistant, finding_rows, read, records, system, user, write_jsonl


def tool(name, **types):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


def call(name, **arguments):
    return assistant("") | {"tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}]}


def pair(answer, *tools):
    return {"prompt": [user("q")], "chosen": [answer], "rejected": [assistant("No.")], "tools": list(tools)}


FERRY = pair(call("ferry", town="Alder"), tool("ferry", town="string"))
CALL_TEXT = json.dumps(FERRY["chosen"][0]["tool_calls"][0]["function"])


@pytest.mark.parametrize("source", ["parquet", "frame", "jsonl"])
def test_what_arrow_pads_in_is_not_trained(tmp_path, source):
    alarm, scale = tool("alarm", hours="integer"), tool("scale", hours="number")
    rows = [FERRY, pair(call("alarm", hours=5), alarm), pair(call("scale", hours=0.5), scale)]
    pq.write_table(table := pa.Table.from_pylist(rows), path := tmp_path / "t.parquet")
    sources = {"parquet": path, "frame": pd.read_parquet(path), "jsonl": write_jsonl(tmp_path / "t", table.to_pylist())}
    assert json.dumps(records(sources[source])) == json.dumps(rows)


def test_parquet_keeps_the_nulls_of_an_answer_that_is_json(tmp_path):
    pq.write_table(
        pa.Table.from_pylist([{"prompt": "q", "answer": {"name": "Bo", "age": None}}]), tmp_path / "t.parquet"
    )
    assert records(tmp_path / "t.parquet", cells="text")[0]["completion"] == [assistant('{"name": "Bo", "age": null}')]


@pytest.mark.parametrize("key", ["args", "parameters", "input"])
def test_arguments_go_by_other_names_too(key):
    answer = assistant([{"type": "tool_call", "name": "ferry", key: {"town": "Alder"}}])
    assert records([FERRY | {"chosen": [answer]}]) == [FERRY]


def test_a_null_that_the_tool_takes_stays():
    row = pair(call("ferry", town=None), tool("ferry", town=["string", "null"]))
    assert records([row]) == [row]


@pytest.mark.parametrize(
    "changes",
    [
        {"tools": None, "definitions": FERRY["tools"]},
        {"tools": "[]", "prompt": [system("") | {"tools": FERRY["tools"]}, user("q")]},
        {"tools": None, "prompt": [system("") | {"functions": json.dumps(FERRY["tools"])}, user("q")]},
    ],
)
def test_definitions_are_found_wherever_they_are(changes):
    assert records([FERRY | changes]) == [FERRY]


def test_a_call_to_an_undefined_tool_is_a_finding_unless_it_is_the_mistake_to_avoid():
    invented = FERRY | {"rejected": [call("plane")]}
    rows = [FERRY, invented, pair(call("train"), *FERRY["tools"]), pair(call("bus"))]
    assert finding_rows(read(rows)) == {"undefined_tool": [3, 4]}


@pytest.mark.parametrize(
    "answer",
    [
        assistant([{"type": "reasoning", "value": "Ask."}, {"type": "tool_call", "value": CALL_TEXT}]),
        {"from": "function_call", "value": f"<think>\nAsk.\n</think>\n\n{CALL_TEXT}"},
        {"from": "function_call", "value": f"<think>Ask.</think><tool_call>\n{CALL_TEXT}\n</tool_call>"},
    ],
)
def test_a_call_is_read_with_its_reasoning(answer):
    assert records([FERRY | {"chosen": [answer]}])[0]["chosen"] == [FERRY["chosen"][0] | {"thinking": "Ask."}]


@pytest.mark.parametrize("text", ["Nine.</think>Seven.", "Nine.\n</think>\n\nSeven.", "Nine. </think> Seven."])
def test_a_closing_tag_alone_ends_the_reasoning(text):
    assert split_tags(text) == ("Nine.", "Seven.")


@pytest.mark.parametrize(
    "text",
    [
        "End with </think> there",
        "Use `</think>`.",
        "Write <think>a</think>b",
        "So **</think>** ends",
        're.sub(".*?</think>", "", s)',
    ],
)
def test_a_mention_of_the_tag_is_text(text):
    assert split_tags(text) == ("", text)
