import pytest

from llm_studio import InputError
from llm_studio.data.contamination import filter_untrained, history_of
from llm_studio.data.prompts import read_prompts
from llm_studio.data.readers.sources import read_table
from llm_studio.inference.prompts import unique_prompts
from llm_studio.settings.config import ReadingSettings
from tests.support.tables import assistant, read, system, user, write_jsonl

CHAT = [user("Hi"), assistant("Hello"), user("Tea?")]


def questions(path, rows, **reading):
    examples, notes = read_prompts(read_table(write_jsonl(path / "t.jsonl", rows)), ReadingSettings(**reading))
    return [(question.prompt, question.chosen, question.rejected) for question in unique_prompts(examples)], notes


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        ([{"prompt": "Tea?"}] * 2, {}, ([user("Tea?")], None, None)),
        (
            [{"ask": "Tea?", "system": "Be brief."}],
            {"prompt": "ask"},
            ([system("Be brief."), user("Tea?")], None, None),
        ),
        ([{"messages": CHAT}], {}, (CHAT, None, None)),
        ([{"prompt": CHAT}], {"prompt": "prompt"}, (CHAT, None, None)),
        ([{"messages": [*CHAT, assistant("Yes")]}], {}, (CHAT, "Yes", None)),
        ([{"prompt": "Tea?", "chosen": "Yes", "rejected": "No"}], {}, ([user("Tea?")], "Yes", "No")),
        ([{"prompt": "Tea?", "answer": "No", "label": 0}], {}, ([user("Tea?")], None, "No")),
        ([{"prompt": "Tea?", "answers": ["b", "c", "a"], "scores": [2, 1, 3]}], {}, ([user("Tea?")], "a", "c")),
    ],
)
def test_each_prompt_is_asked_once_with_its_best_and_worst_answer(tmp_path, rows, columns, expected):
    assert questions(tmp_path, rows, columns=columns)[0] == [expected]


def test_blank_rows_and_unused_columns_are_named(tmp_path):
    _, notes = questions(tmp_path, [{"prompt": "Tea?", "gold": "Yes"}, {"prompt": " ", "gold": "No"}])
    assert "Row 2 has no prompt in the column 'prompt'" in notes[0] and "Unused columns: gold" in notes[1]


@pytest.mark.parametrize(
    ("rows", "reading", "words"),
    [([{"line": "Tea?"}], {}, "prompt=COLUMN"), ([{"prompt": "Tea?"}], {"min_gap": 1}, "min_gap does not apply")],
)
def test_what_is_unclear_is_refused(tmp_path, rows, reading, words):
    with pytest.raises(InputError, match=words):
        questions(tmp_path, rows, **reading)


def test_a_prompt_is_seen_when_a_trained_conversation_passes_through_it_or_leads_to_it():
    def examples(*prompts):
        return read([{"prompt": prompt, "answer": "a"} for prompt in prompts]).examples

    other, later = [user("Maps?")], [*CHAT, assistant("Yes"), user("More?")]
    untrained = filter_untrained(examples(CHAT[:1], CHAT, later, other), history_of(examples(CHAT)))
    assert [list(example.prompt) for example in untrained] == [other]


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        ([{"id": 7, "Question": "Tea?", "category": "drinks", "Notes": "new"}], {}, [user("Tea?")]),
        ([{"prompt": "Tea?", "system": "Be brief."}], {}, [system("Be brief."), user("Tea?")]),
        ([{"messages": CHAT}], {}, CHAT),
        ([{"prompt": "\n\nHuman: Tea?\n\nAssistant:"}], {}, [user("Tea?")]),
        ([{"prompt": "Tea?", "gold": "Yes"}], {"answer": None}, [user("Tea?")]),
    ],
)
def test_prompts_alone_are_a_shape(rows, columns, expected):
    audit = read(rows, columns=columns)
    assert (audit.summary()["kind"], [example.to_dict() for example in audit.examples]) == (
        "prompts",
        [{"prompt": expected}],
    )


def test_a_column_that_may_hold_answers_is_never_dropped_unasked():
    with pytest.raises(InputError, match="For prompts alone, unset it"):
        read([{"prompt": "Tea?", "gold": "Yes"}])


def test_a_single_column_with_no_header_says_so_and_can_be_read(tmp_path):
    (path := tmp_path / "t.csv").write_text("Tea, or coffee?\nMaps?\nRain?\n")
    assert [example.prompt[0]["content"] for example in read(path, header_row=0).examples] == [
        "Tea, or coffee?",
        "Maps?",
        "Rain?",
    ]
    path.write_text("Tea?\nMaps?\n")
    with pytest.raises(InputError, match="add --header-row 0"):
        read(path)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_single_column_needs_no_quotes(tmp_path, ending):
    lines = ["Tea, or coffee?", "Maps; charts, and so on", "Rain?"]
    (path := tmp_path / "t.csv").write_bytes(ending.join(["Prompt", *lines, '"Soup, hot"']).encode())
    assert [example.prompt[0]["content"] for example in read(path).examples] == [*lines, "Soup, hot"]


@pytest.mark.parametrize(
    "row",
    [{"turns": ["Tea?", "More?"]}, {"prompt": ["Tea?", "More?"]}, {"turns": [{"content": "Tea?"}, {"content": "b"}]}],
)
def test_of_a_list_of_user_turns_the_first_is_the_prompt(row):
    audit = read([{"question_id": 1, **row}])
    assert [example.to_dict() for example in audit.examples] == [{"prompt": [user("Tea?")]}]
    assert any("Only the first of the turns" in note for note in audit.notes)


def test_columns_may_be_named_in_the_plural(tmp_path):
    (tmp_path / "t.csv").write_text("Questions\nTea, or coffee?\nMilk?\n")
    assert read(tmp_path / "t.csv").examples[0].prompt == (user("Tea, or coffee?"),)
    mapping = read([{"Queries": "q", "Good answers": "a", "Bad answers": "b"}]).summary()["mapping"]
    assert mapping == {"prompt": ["Queries"], "answer": "Good answers", "rejected_answer": "Bad answers"}
    nested = read([{"inputs": {"question": "q"}, "outputs": {"answer": "a"}, "replies": 3}]).summary()["mapping"]
    assert nested == {"prompt": ["inputs.question"], "answer": "outputs.answer"}
