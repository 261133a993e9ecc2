import pytest

from tests.support.tables import assistant, finding_rows, read, records

PAIR = {"prompt": "q", "chosen": "a", "rejected": "b"}


@pytest.mark.parametrize(
    ("rows", "columns", "kind", "name"),
    [
        ([PAIR | {"humanPreference": 1}], {}, "unused_judgement", "humanPreference"),
        ([PAIR | {"x": "A"}, PAIR | {"prompt": "r", "x": "B"}], {}, "unused_judgement", "x"),
        ([{"prompt": "q", "answers": ["a", "b"], "meta": {"best": 1}}], {}, "unused_judgement", "meta.best"),
        ([{"prompt": "q", "answers": ["a", "b"], "choice": 1}], {"winner": None}, "unused_judgement", "choice"),
        ([PAIR], {"prompt": ["prompt", "chosen"], "answer": "chosen"}, "answer_in_prompt", "chosen"),
        ([PAIR | {"output": "c"}], {"prompt": ["prompt", "output"]}, "answer_in_prompt", "output"),
    ],
)
def test_a_column_that_was_probably_meant_otherwise_is_named_in_a_warning(rows, columns, kind, name):
    (finding,) = read(rows, columns=columns).findings
    assert (finding.kind, finding.severity, f"'{name}'" in finding.message) == (kind, "warning", True)


def test_other_columns_give_no_warning():
    assert (
        read([PAIR | {"id": 1, "judge": "owl", "chosen_model": "elk", "score_reason": "It is kind. " * 9}]).findings
        == []
    )


def test_spaces_hide_neither_a_repeat_nor_a_contradiction():
    cells = [
        ("q", "a", "b"),
        ("q ", "a", "b"),
        ("q", "a ", "b"),
        ("r", "x", "y"),
        ("r ", "y\n", "x"),
        ("s", "a  b", "c"),
        ("s", "a b", "c"),
    ]
    audit = read([dict(zip(PAIR, row, strict=True)) for row in cells], [PAIR | {"prompt": " s"}])
    assert finding_rows(audit) == {"duplicate": [2, 3], "contradictory": [4, 5], "shared_prompts": [6, 7]}


def test_a_pairs_own_scores_are_checked_and_give_a_least_gap():
    rows = [PAIR | {"prompt": f"q{n}", "score_chosen": n, "score_rejected": 1} for n in range(4)]
    for audit, rows_trained in ((read(rows), [3, 4]), (read(rows, ignore_scores=True), [1, 2, 3, 4])):
        assert [example.rows[0] for example in audit.examples] == rows_trained
        assert finding_rows(audit) == {"reversed_scores": [1], "equal_scores": [2]}
    assert finding_rows(read(rows, min_gap=2)) == {"small_gap": [1, 2, 3]}


@pytest.mark.parametrize("text", ["<s>[INST] Hi [/INST]", "<|im_start|>user\nHi", "<start_of_turn>user\nHi"])
def test_chat_template_tokens_are_found_with_no_model(text):
    assert finding_rows(read([PAIR, PAIR | {"prompt": text}])) == {"template_marks": [2]}


def test_the_space_after_a_transcripts_last_marker_is_not_trained():
    rows = [{"prompt": prompt, "answer": " Yes"} for prompt in ("\n\nHuman: Tea?\n\nAssistant:", "Tea?")]
    assert [records([row])[0]["completion"] for row in rows] == [[assistant("Yes")], [assistant(" Yes")]]
