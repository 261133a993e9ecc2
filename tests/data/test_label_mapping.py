import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_studio import InputError
from llm_studio.data.shapes.label_mapping import parse_values
from tests.support.tables import finding_rows, read, texts


def winner_rows(cells, names=("response_a", "response_b"), column="winner"):
    return [{"prompt": f"q{n}", names[0]: "a", names[1]: "b", column: cell} for n, cell in enumerate(cells)]


def winners(rows, **reading):
    """A letter a row: the chosen answer, or = for a tie."""
    audit = read(rows, **reading)
    by_row = {example.rows[0]: example.answer["content"] for example in audit.examples}
    by_row |= dict.fromkeys(finding_rows(audit).get("tie", []), "=")
    return "".join(by_row[row] for row in sorted(by_row))


NUMBERED = ("response 1", "response 2")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (winner_rows(["A>B", "B>>A", "A=B", "a < b", "[[A]]"]), "ab=ba"),
        (winner_rows(["Response B is much better", "left", "both_bad", "Model A wins"]), "ba=a"),
        (winner_rows(["Response 2", "response1", 1.5], NUMBERED), "ba="),
        (winner_rows([1, 2, "tie", "2.0"]), "ab=b"),
        (winner_rows([0, 1, 0.5], ("response_0", "response_1")), "ab="),
        (winner_rows([1.002, 1.97, 1.5], ("output_1", "output_2"), "preference"), "ab="),
        (winner_rows([-3, 1, 0, -1], ("response1", "response2"), "overall_preference"), "ab=a"),
        (winner_rows([[{"value": {"selected": "right"}}], ["A"]]), "ba"),
        ([row | {"model_a": "owl", "model_b": "elk"} for row in winner_rows(["elk", "owl", "tie"])], "ba="),
        (
            [
                row | {"winner_model_b": b, "winner_tie": 0}
                for row, b in zip(winner_rows([1, 0, 0], column="winner_model_a"), (0, 1, 0), strict=True)
            ],
            "ab=",
        ),
        (
            [
                row | {"B wins": b}
                for row, b in zip(winner_rows(["x", None], column="A wins"), (None, "x"), strict=True)
            ],
            "ab",
        ),
    ],
)
def test_unambiguous_winners_need_no_label_mapping(rows, expected):
    assert winners(rows) == expected


@pytest.mark.parametrize(
    ("rows", "values", "expected"),
    [
        (winner_rows([0, 1, 2], NUMBERED, "label"), {"0": "a", "1": "b", "2": "tie"}, "ab="),
        (winner_rows([0, 1, 2], NUMBERED, "label"), {"0": "tie", "1": "a", "2": "b"}, "=ab"),
        (winner_rows([1, 0]), {"1": "a"}, "ab"),
        (winner_rows([True, False]), {"TRUE": "b"}, "ba"),
        (winner_rows([-2, 3, 0, 1]), {"<0": "b", ">0": "a", "0": "tie"}, "ba=a"),
        (winner_rows([0.9, 0.2, 0.55]), {"<=0.4": "b", ">0.4": "a", "0.55": "tie"}, "ab="),
        (winner_rows([1, 4, 7]), {"<4": "a", "4": "tie", ">4": "b"}, "a=b"),
        (winner_rows(["A", "unsure"]), {"Unsure": "tie"}, "a="),
    ],
)
def test_ambiguous_winners_are_refused_until_they_are_mapped(rows, values, expected):
    with pytest.raises(InputError, match="--value"):
        read(rows)
    assert winners(rows, values=values) == expected


def test_a_given_meaning_overrides_an_inferred_one_and_drops_the_other_inferences():
    assert winners(winner_rows([1, 2]), values={"1": "b"}) == "ba"
    for values in ({"1": "b", "0": "a"}, {"1.2": "b"}):
        with pytest.raises(InputError, match="either way"):
            read(winner_rows([1, 2] if "0" in values else [1.2, 1.3, 2]), values=values)


def test_a_letter_follows_the_columns_names_when_they_are_mapped_the_other_way_round():
    assert winners(winner_rows(["model_a", "B"]), columns={"answer_a": "response_b", "answer_b": "response_a"}) == "ab"


def test_labels_are_asked_about_in_the_same_way():
    def labels(cells, **values):
        audit = read([{"prompt": f"q{n}", "answer": "a", "label": cell} for n, cell in enumerate(cells)], **values)
        return [example.label for example in audit.examples]

    for cells in ([1, 2], [1, 0, -1], [0.9, 0.1]):
        with pytest.raises(InputError, match="either way"):
            labels(cells)
    assert labels([1, 0, -1], values={"0": "tie"}) == [True, False]
    assert labels([1, 0], values={"1": "bad"}) == [False, True]
    assert labels([0.9, 0.1], values={">0.5": "good", "<0.5": "bad"}) == [True, False]


@pytest.mark.parametrize(
    ("rows", "values", "words"),
    [
        (winner_rows(["A"]), {"A": "good"}, "A winner cannot mean 'good'"),
        ([{"prompt": "q", "chosen": "a", "rejected": "b"}], {"1": "a"}, "values does not apply"),
    ],
)
def test_a_meaning_that_cannot_apply_is_refused(rows, values, words):
    with pytest.raises(InputError, match=words):
        read(rows, values=values)


def test_the_meanings_are_shown_and_hold_for_the_validation_file_too():
    audit = read(winner_rows([1, 2]), winner_rows([1]), values={"A=B": "tie"})
    assert audit.summary()["values"] == {"1": "a", "2": "b"} and audit.validation[0].answer["content"] == "a"
    assert "No cell of 'winner' holds A=B" in audit.notes[0]
    assert parse_values(["A=B=tie", "<=0=a"]) == {"A=B": "tie", "<=0": "a"}


CELL = st.integers(-9, 9) | st.floats(-3, 3).map(lambda n: round(n, 2)) | st.text("xyz", min_size=1, max_size=3)


@given(st.dictionaries(CELL, st.sampled_from(["a", "b", "tie"]), min_size=1, max_size=6), st.booleans())
def test_any_values_mean_what_the_user_says_however_they_are_stored(meanings, as_text):
    meanings["sure"] = "a"
    rows = winner_rows([str(cell) if as_text else cell for cell in meanings])
    expected = "".join(meanings.values()).replace("tie", "=")
    assert winners(rows, values={str(cell): meaning for cell, meaning in meanings.items()}) == expected


CONVENTIONS = [
    {"a": 0, "b": 1, "=": 2},
    {"a": 1, "b": 2, "=": 0},
    {"a": 1, "b": 2, "=": 3},
    {"a": 1, "b": 0, "=": 0.5},
    {"a": 1, "b": -1, "=": 0},
    {"a": -1, "b": 1, "=": 0},
    {"a": 1, "b": 2, "=": 1.5},
]


@given(st.sampled_from(CONVENTIONS), st.text("ab=", max_size=5), st.sampled_from([NUMBERED, ("answer_a", "answer_b")]))
def test_numbers_in_any_usual_convention_are_read_rightly_or_asked_about(convention, more, names):
    outcomes = "ab" + more
    try:
        assert winners(winner_rows([convention[outcome] for outcome in outcomes], names)) == outcomes
    except InputError as error:
        assert "either way" in str(error)


@pytest.mark.parametrize(
    "column", ["first_is_better", "response_0_wins", "isAPreferred", "response0Wins", "is_1st_better", "loser"]
)
def test_a_winner_whose_column_names_a_side_is_asked_about(column):
    rows = [{"prompt": f"q{n}", "response_0": "x", "response_1": "y", column: n} for n in (1, 0)]
    with pytest.raises(InputError, match="could be read either way: 0, 1"):
        read(rows, columns={"winner": column})
    assert texts(rows, columns={"winner": column}, values={"1": "a"}) == [("x", "y"), ("y", "x")]


@pytest.mark.parametrize(
    ("column", "cells"), [("is_bad", (1, 0)), ("flagged", (True, False)), ("not_ok", ("yes", "no"))]
)
def test_a_label_whose_column_is_named_for_the_bad_side_is_asked_about(column, cells):
    rows = [{"prompt": f"q{cell}", "answer": "a", column: cell} for cell in cells]
    with pytest.raises(InputError, match=f"the column '{column}' (could be read either way|may reverse)"):
        read(rows, columns={"label": column})
    audit = read(rows, columns={"label": column}, values={str(cells[0]): "bad"})
    assert [example.label for example in audit.examples] == [False, True]
