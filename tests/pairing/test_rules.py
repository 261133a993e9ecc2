"""Rules in making pairs: they rank candidates alone, and a required one bars an answer from being chosen."""

import json

import pandas as pd
import pytest

import llm_studio
from llm_studio import InputError
from llm_studio.pairing.labels import resolve_labels
from llm_studio.pairing.pool import LabellingPool
from llm_studio.records.pairs_folder import PairsFolder
from tests.support.pairing import grade, graded_writer, grader, prompts
from tests.support.rules import WARM, RuleJudgeStandIn
from tests.support.stand_ins import WriterStandIn

NO_BOASTS = {"name": "No boasts", "never_contains": "splendid", "required": True}


def make(folder, writer, data=None, **settings):
    llm_studio.make_pairs(
        writer.model(), prompts(2) if data is None else data, folder, settings=settings | {"pairs.concurrency": 1}
    )
    return [json.loads(line) for line in (folder / "pairs.jsonl").read_text().splitlines()]


def grades(pairs):
    return {(grade(pair["chosen"][0]["content"]), grade(pair["rejected"][0]["content"])) for pair in pairs}


def test_rules_alone_rank_candidates_and_the_pairs_keep_their_topic(tmp_path):
    data = prompts(2).assign(topic="tea", winner_of_the_day="a")
    with graded_writer() as writer:
        pairs = make(tmp_path, writer, data, rules=[NO_BOASTS, {"name": "Nice", "contains": "nice"}])
    assert grades(pairs) == {(3, 4)}
    assert {pair["provenance"]["label"] for pair in pairs} == {"labelled by rules"}
    studio = llm_studio.Studio()
    examples = studio.dataset_folder(studio.datasets.add(tmp_path / "pairs.jsonl").id).examples()
    assert [(grade(each.answer["content"]), each.metadata["topic"]) for each in examples] == [(3, "tea")] * 2


def test_neither_a_judge_nor_a_vote_chooses_what_breaks_a_required_rule(tmp_path):
    with graded_writer() as writer, grader() as judge:
        pairs = make(tmp_path, writer, rules=[NO_BOASTS], judge=judge.settings(), **{"pairs.every_pair": True})
    assert grades(pairs) == {(3, 2), (3, 1), (2, 1), (1, 4), (2, 4), (3, 4)}
    pool = LabellingPool.from_job(PairsFolder(tmp_path))
    barred = next(pair for pair in pool.candidate_pairs if pair.barred)
    pool.add_vote(barred, "Ana", barred.barred[0])
    clean = next(pair for pair in pool.candidate_pairs if not pair.barred)
    pool.add_vote(clean, "Ana", next(iter(clean.answers)), correction="Splendid!")
    assert resolve_labels(LabellingPool.from_job(PairsFolder(tmp_path))).set_aside == {"breaks_rule": 2}


def test_a_good_answer_that_breaks_a_required_question_is_discarded(tmp_path):
    data = pd.DataFrame({"prompt": ["a", "b", "c"], "answer": ["Happy to", "No", "Happy ???"]})
    with WriterStandIn(lambda *_: "Hm, well") as writer, RuleJudgeStandIn() as judge:
        with pytest.raises(InputError, match="need an LLM judge: “Warm”"):
            make(tmp_path, writer, data, rules=[WARM])
        pairs = make(tmp_path, writer, data, rules=[WARM | {"required": True}], judge=judge.settings())
    assert [pair["chosen"][0]["content"] for pair in pairs] == ["Happy to"]
