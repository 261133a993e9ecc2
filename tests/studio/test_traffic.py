"""Kept conversations: their limits, their figures, and the datasets that are made of them."""

from datetime import date, timedelta

import pytest

from llm_studio import InputError
from llm_studio.data.split import split_examples
from llm_studio.errors import NotFoundError
from llm_studio.records.traffic import TrafficFilter
from llm_studio.settings.config import DataSettings
from tests.support.tables import assistant, pairs, user
from tests.support.traffic import keep


@pytest.fixture
def served(trained):
    trained.aliases.set("support", 1, keep_traffic=True, confirm=True)
    return trained


def numbers(studio, **conditions):
    found = studio.traffic.conversations("support", **conditions)["conversations"]
    return [int(each["id"].removeprefix("chatcmpl-")) for each in found]


def stored_bytes(studio):
    return b"".join(file.read_bytes() for file in studio.home.glob("traffic.db*"))


def prompts(studio, dataset):
    return [each["prompt"][-1]["content"] for each in studio.datasets.examples(dataset.id, limit=999)["examples"]]


def test_conversations_go_after_their_days_and_past_their_size_and_leave_no_text(served):
    for number, days_ago in enumerate([31, 29, 8, 0]):
        keep(served, number, days_ago=days_ago)
    assert numbers(served) == [3, 2, 1]
    with pytest.raises(NotFoundError):
        served.traffic.feedback("chatcmpl-0", good=True)
    served.aliases.set("support", keep_days=7, keep_mib=1)
    assert [f"Question {n}".encode() in stored_bytes(served) for n in range(4)] == [False, False, False, True]
    for number in range(4, 10):
        keep(served, number, answer=assistant("é" * 150_000))
    keep(served, 10, answer=assistant("x" * 2**20))
    assert numbers(served) == [9, 8, 7] and 900_000 < served.traffic.store.sizes()["support"] < 2**20


def test_conversations_are_filtered_and_deleted_one_by_one_or_by_user(served):
    keep(served, 0, user="adele", messages=[user('50% "off" naïve')])
    keep(served, 1, user="adele", model="experiment-1")
    served.traffic.feedback(keep(served, 2, user="bo", experiment_id=2, metadata={"page": "cart"}), good=False)
    served.traffic.feedback(keep(served, 3), better_answer="Kinder")
    for search, expected in {
        '% "off" naï': [0],
        "%": [0],
        "cart": [2],
        "kinder": [3],
        "content": [],
        "user": [],
    }.items():
        assert numbers(served, search=search) == expected, search
    by_feedback = [numbers(served, feedback=kind) for kind in ("good", "bad", "corrected", "none")]
    assert by_feedback == [[], [2], [3], [0]] and numbers(served, experiment_id=2) == numbers(served, user="bo") == [2]
    assert served.traffic.delete_user("adele") == 2
    served.traffic.delete("support", "chatcmpl-3")
    assert numbers(served) == [2] and list(served.traffic.store.sizes()) == ["support"]
    assert not any(words in stored_bytes(served) for words in (b"adele", b"Question 1", b"Kinder"))
    served.aliases.delete("support")
    assert served.traffic.store.sizes() == {} and b"Question" not in stored_bytes(served)


def test_the_figures_are_by_day_and_by_model(served):
    for number in range(21):
        keep(served, number, days_ago=1, seconds=number)
    for number, good in enumerate([True, True, False]):
        served.traffic.feedback(f"chatcmpl-{number}", good=good)
    served.traffic.feedback("chatcmpl-2", better_answer="Kinder")
    keep(served, 21, experiment_id=2)
    keep(served, 20, index=1, days_ago=1, seconds=99)
    stats = served.traffic.stats("support")
    first = {"requests": 21, "median_seconds": 10, "p95_seconds": 19, "thumbs": 3, "good": 2, "corrected": 1}
    assert stats["by_experiment"][0] == {"experiment_id": 1} | first
    days = [(row["day"], row["experiment_id"], row["thumbs"]) for row in stats["by_day"]]
    assert days == [(str(date.today() - timedelta(days=1)), 1, 3), (str(date.today()), 2, 0)]


def test_thumbs_corrections_and_the_rest_become_datasets_and_only_what_is_new_is_appended(served):
    feedback, make = served.traffic.feedback, served.aliases.dataset
    feedback(keep(served, 0, user="adele"), good=True)
    feedback(keep(served, 1), good=False, better_answer="Kinder")
    feedback(keep(served, 2, finish_reason="length"), good=True)
    keep(served, 3)
    labelled, corrected, rest = (make("support", kind) for kind in ("labelled", "pairs", "prompts"))
    assert [(each.kind, prompts(served, each)) for each in (labelled, corrected, rest)] == [
        ("labelled", ["Question 0?", "Question 1?"]),
        ("pairs", ["Question 1?"]),
        ("prompts", ["Question 3?"]),
    ]
    assert [each["label"] for each in served.datasets.examples(labelled.id)["examples"]] == [True, False]
    (pair,) = served.datasets.examples(corrected.id)["examples"]
    assert (pair["chosen"], pair["rejected"]) == ([assistant("Kinder")], [assistant("Answer 1")])
    assert b"adele" not in served.datasets.export(labelled.id) and make("support", "labelled") == labelled

    edited = served.datasets.edit(labelled.id, drop=[served.datasets.examples(labelled.id)["examples"][0]["key"]])
    feedback(keep(served, 4), good=True)
    grown = make("support", "labelled")
    assert prompts(served, grown) == [*prompts(served, edited), "Question 4?"] == ["Question 1?", "Question 4?"]
    assert len(prompts(served, make("support", "labelled", new=True))) == 3
    with pytest.raises(InputError, match="Did you mean 'pairs'"):
        make("support", "pair")


def test_a_changed_thumb_or_correction_replaces_the_one_that_was_appended(served):
    feedback, make = served.traffic.feedback, served.aliases.dataset
    for number in range(2):
        feedback(keep(served, number), good=True, better_answer="Kindr")
    for kind in ("labelled", "pairs"):
        make("support", kind)
    feedback("chatcmpl-0", good=False, better_answer="Kinder")
    labelled, corrected = (
        served.datasets.examples(make("support", kind).id)["examples"] for kind in ("labelled", "pairs")
    )
    assert [(each["prompt"][0]["content"], each["label"]) for each in labelled] == [
        ("Question 1?", True),
        ("Question 0?", False),
    ]
    assert [each["chosen"][0]["content"] for each in corrected] == ["Kindr", "Kinder"]
    feedback("chatcmpl-0", good=True)
    feedback(keep(served, 1, id="again"), good=False)
    labelled = served.datasets.examples(make("support", "labelled").id)["examples"]
    assert sorted((each["prompt"][0]["content"], each["label"]) for each in labelled) == [
        ("Question 0?", True),
        ("Question 1?", False),
        ("Question 1?", True),
    ]


def test_feedback_that_was_taken_back_leaves_the_dataset_and_what_has_expired_stays(served):
    for number, days_ago in enumerate([0, 0, 9, 0]):
        served.traffic.feedback(keep(served, number, days_ago=days_ago, finish_reason="length"), good=False)
    served.aliases.dataset("support", "labelled")
    served.traffic.clear_feedback(TrafficFilter(id="chatcmpl-0"), "good")
    served.traffic.feedback("chatcmpl-1", good=True)
    served.aliases.set("support", keep_days=7)
    assert prompts(served, served.aliases.dataset("support", "labelled")) == ["Question 2?", "Question 3?"]


def test_masked_conversations_are_not_appended_again_with_their_personal_data(served):
    served.traffic.feedback(keep(served, 0, messages=[user("I am ada@example.com")]), good=True)
    served.datasets.fix(served.aliases.dataset("support", "labelled").id, "personal_data")
    served.traffic.feedback(keep(served, 1), good=False)
    assert prompts(served, served.aliases.dataset("support", "labelled")) == ["I am [EMAIL]", "Question 1?"]


def test_pairs_mix_with_thumbs_and_last_weeks_prompts_keep_their_sides(served, train_config):
    def give_thumbs(questions, **more):
        for question in questions:
            served.traffic.feedback(
                keep(served, question, messages=[user(question)]), good=len(question) % 2 == 0, **more
            )
        return served.aliases.dataset("support", "labelled")

    def sides(*datasets):
        sizes = (len(version.all_examples) for version in served.datasets.versions_to_mix(datasets))
        mix = served.datasets.mix({each.id: size for each, size in zip(datasets, sizes, strict=True)})
        data = served.submissions.stored(mix.id)
        split = split_examples(
            data.examples, None, DataSettings(train="mix", validation_fraction=0.3), data.split_history
        )
        return mix, *({each.prompt[-1]["content"] for each in side} for side in (split.train, split.validation))

    held_out = {each["example"]["prompt"][-1]["content"] for each in served.results.held_out(1)}
    original, asked = served.datasets.get(1), [row["prompt"] for row in pairs(80)]
    fresh = [f"And number {n} of many {n * 77}?" for n in range(120)]
    thumbs = give_thumbs(asked + fresh[:80])
    mix, trained_on, tested_on = sides(thumbs, original)
    assert (mix.kind, mix.examples) == ("labelled", 320) and served.aliases.dataset("support", "labelled") == thumbs
    assert tested_on & set(asked) == held_out and trained_on & set(asked) == set(asked) - held_out
    assert 16 <= len(tested_on - held_out) <= 32
    served.experiments.submit(train_config({"objective": "kto"}) | {"data": {}}, mix)

    for question in fresh[:40]:
        served.traffic.feedback(f"chatcmpl-{question}", better_answer="Kinder")
    thumbs, corrections = give_thumbs(fresh[80:]), served.aliases.dataset("support", "pairs")
    for order in ((original, corrections, thumbs), (corrections, thumbs, original)):
        _, trained_next, tested_next = sides(*order)
        assert trained_on < trained_next and tested_on < tested_next and not trained_next & tested_next
