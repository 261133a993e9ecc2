"""By default no answer is cut: the length follows the data, as far as the model and the memory allow."""

import json
import shutil

import pytest

from llm_studio.utils.files import read_json
from tests.support.engine import prepared_run, train
from tests.support.tables import pairs, write_csv


@pytest.fixture
def settings(train_config, tiny, tmp_path):
    """Of a model with 1,500 positions. Row 2 needs about 1,200 tokens, and row 3 about 1,800."""
    model = shutil.copytree(tiny(), tmp_path / "model")
    (model / "config.json").write_text(json.dumps(read_json(model / "config.json") | {"max_position_embeddings": 1500}))
    rows = pairs(4)
    rows[0]["chosen"], rows[1]["rejected"] = "~" * 1200, "~" * 1800
    data = {"data.train": str(write_csv(tmp_path / "t.csv", rows)), "data.validation_fraction": 0}
    return lambda changes=None: train_config({"model.name": str(model), **data, **(changes or {})})


@pytest.mark.parametrize(
    ("changes", "rows", "long_answer_is_whole", "note"),
    [
        ({}, [2, 4, 5], True, "Answers that do not fit (1). Row 3 has"),
        ({"data.long_answers": "cut"}, [2, 3, 4, 5], True, "Cut to fit (1)"),
        ({"data.max_length": 100}, [2, 3, 4, 5], False, "Cut to fit (2)"),
        ({"data.max_answer_length": 100}, [2, 3, 4, 5], False, "Cut to fit (2)"),
        ({"data.max_length": 100, "data.long_answers": "leave_out"}, [4, 5], False, "Answers that do not fit (2)"),
    ],
)
def test_an_answer_is_whole_or_left_out_unless_cutting_was_asked_for(
    settings, changes, rows, long_answer_is_whole, note
):
    with prepared_run(settings(changes)) as run:
        by_row = {example.rows[0]: example for example in run.examples}
        assert sorted(by_row) == rows and note in " ".join(run.metadata().notes)
        assert (2 in by_row and len(by_row[2].sequences[0].completion_ids) == 1201) == long_answer_is_whole


def test_a_run_keeps_its_limit_when_it_resumes_with_other_memory(settings, tmp_path, monkeypatch):
    with monkeypatch.context() as small:
        small.setattr("llm_studio.training.memory_estimate._device_memory", lambda *_: 2**30)
        run = train(settings({"training.max_steps": 1}), tmp_path / "run")
    assert (run.metadata().memory_limit, run.metadata().train_examples, run.config().data.max_length) == (1024, 2, None)
    assert train(settings({"training.max_steps": 1}), run.path, resume=True).metadata().train_examples == 2
