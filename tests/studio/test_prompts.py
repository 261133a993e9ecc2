"""Model-written prompts: none repeats another, each is marked, and real ones are held out first."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from llm_studio import InputError
from llm_studio.data.near_duplicates import find_rewordings
from llm_studio.data.split import split_examples
from llm_studio.settings.config import DataSettings
from llm_studio_app import cli
from tests.support.pairing import prompt_writer, sentence
from tests.support.stand_ins import StandIn


def test_near_duplicates_are_found_in_any_script_and_other_prompts_of_one_topic_are_not():
    originals = [
        "How do I reset my router's password?",
        "我的订单什么时候能送到？",
        "Where is my order?",
        "Can I pay by card?",
    ]
    texts = [
        "how can i reset the password of my router",
        "请问我的订单什么时候能送到",
        "How do I cancel my order?",
        "👍",
    ]
    assert find_rewordings(texts, originals) == [True, True, False, False]


def test_the_command_writes_marked_prompts_and_shows_the_model_none_that_will_be_held_out(studio, tmp_path):
    real = pd.DataFrame({"prompt": list(map(sentence, range(80)))})
    real.to_csv(tmp_path / "real.csv", index=False)
    with prompt_writer() as writer:
        studio.endpoints.add("lab", f"{writer.url}/v1")
        arguments = ["prompts", str(tmp_path / "real.csv"), "--model", "lab#writer", "--count", "120"]
        assert CliRunner().invoke(cli.app, [*arguments, "--output", str(tmp_path / "more.jsonl")]).exit_code == 0
    written = [json.loads(line) for line in (tmp_path / "more.jsonl").read_text().splitlines()]
    assert len({row["prompt"] for row in written}) == 120 and {row["model_written"] for row in written} == {"writer"}
    assert not any(row["prompt"].startswith(("Please", '"')) for row in written)

    rewordings = pd.DataFrame({"prompt": "Say, " + real["prompt"], "model_written": "writer"})
    folder = studio.dataset_folder(studio.datasets.add(pd.concat([real, pd.DataFrame(written), rewordings])).id)
    for history in (None, folder.version().get_split_history()):
        split = split_examples(folder.examples(), None, DataSettings(train="t"), history)
        held_out = {each.prompt[0]["content"] for each in split.validation}
        assert len(held_out) == 28 and held_out <= set(real["prompt"])
        assert {each.prompt[0]["content"].removeprefix("Say, ") for each in split.left_out} == held_out
    few = split_examples(folder.examples()[70:200], None, DataSettings(train="t"))
    assert sum(not each.is_model_written for each in few.validation) == 5
    assert not any(prompt in json.dumps(writer.requests) for prompt in held_out)


def test_an_append_holds_out_real_prompts_while_none_was_trained_on_and_downloads_keep_the_mark(studio, tmp_path):
    rows = pd.DataFrame(
        {"prompt": list(map(sentence, range(280))), "chosen": "a", "rejected": "b", "email": range(280)}
    )
    dataset = studio.datasets.append(studio.datasets.add(rows[:80]).id, rows[80:].assign(model_written="m"))
    folder = studio.dataset_folder(dataset.id)
    held_out = split_examples(
        folder.examples(), None, DataSettings(train="t"), folder.version().split_history
    ).validation
    assert [each.is_model_written for each in held_out] == [False] * 28
    for format in ("jsonl", "xlsx"):
        (path := tmp_path / f"t.{format}").write_bytes(studio.datasets.export(dataset.id, format))
        again = studio.dataset_folder(studio.datasets.add(path).id).examples()
        assert [each.metadata for each in again] == [{}] * 80 + [{"model_written": "m"}] * 200


class ModelList(StandIn):
    def reply(self, method, path, headers, body):
        if headers.get("authorization") != "Bearer right-key":
            return 401, {"error": f"Not {headers.get('authorization')}"}, {}
        return (200, {"data": [{"id": "b"}, {"id": "a"}]}, {}) if path == "/v1/models" else (404, b"", {})


def test_a_saved_endpoint_is_tested_and_its_key_is_shown_nowhere(studio):
    with ModelList() as server:
        studio.endpoints.add("Lab", f"{server.url}/v1", "wrong-key")
        with pytest.raises(InputError, match=r"refuses its key\. Save another\.$"):
            studio.endpoints.test("lab")
        studio.endpoints.add("Lab", f"{server.url}/v1", "right-key")
        assert studio.endpoints.test("Lab") == studio.endpoints.list()[0]["models"] == ["a", "b"]
        with pytest.raises(InputError, match="A host has one key"):
            studio.endpoints.add("Other", server.url, "other-key")
        studio.endpoints.add("Other", server.url)
        with pytest.raises(InputError, match="status 404"):
            studio.endpoints.test("Other")
    assert "right-key" not in (studio.home / "endpoints.json").read_text()
    studio.endpoints.remove("Lab")
    assert studio.keys.endpoints() == [server.url]
    with pytest.raises(InputError, match="No saved endpoint has the name 'Lab'"):
        studio.prompts.start("Lab#a", studio.datasets.add_example().id)
