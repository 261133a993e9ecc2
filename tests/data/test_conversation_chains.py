import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_studio import InputError
from llm_studio.data.split import split_examples
from llm_studio.settings.config import DataSettings
from tests.support.tables import assistant, finding_rows, pairs, read, records, system, user


def chain(*links, id_column="id"):
    return [
        {
            id_column: row_id,
            "parent_id": parent,
            "prompt": f"q{row_id}",
            "chosen": f"a{row_id}",
            "rejected": f"r{row_id}",
        }
        for row_id, parent in links
    ]


def split(examples, **settings):
    return split_examples(examples, None, DataSettings(train="t", **settings))


def test_earlier_rounds_use_the_answer_and_the_roots_system_text():
    rows = chain((2, "1.0"), (1, ""), id_column="msg_id")
    rows[0] |= {"system": "ignored", "rejected_prompt": "other"}
    rows[1] |= {"system": "Be kind"}
    before = [system("Be kind"), user("q1"), assistant("a1")]
    expected = {"prompt": [*before, user("q2")], "chosen": [assistant("a2")], "rejected": [assistant("r2")]}
    assert records(rows) == [expected | {"rejected_prompt": [*before, user("other")]}]


def test_inner_rows_are_reported_until_they_are_trained():
    rows = chain((1, None), (2, 1), (3, 2))
    rows[1]["rejected"] = ""
    assert finding_rows(read(rows)) == {"unused_inner": [1]}
    assert [example.rows for example in read(rows, inner_rows=True).examples] == [(1,), (3,)]


@pytest.mark.parametrize(
    ("links", "words"),
    [
        ([(7, 7)], "ids '7' .* cycle"),
        ([(1, 2), (2, 1), (3, 1)], "ids '1', '2' .* cycle"),
        ([(1, None), ("1.0", None)], "id '1' is in rows 1 and 2"),
    ],
)
def test_cycles_and_repeated_ids_are_refused_by_name(links, words):
    with pytest.raises(InputError, match=words):
        read(chain(*links))


def test_a_row_with_a_missing_parent_starts_a_conversation_and_is_reported():
    audit = read(chain((1, 99)))
    assert (audit.examples[0].prompt, finding_rows(audit)) == ((user("q1"),), {"orphan": [1]})
    assert "'99'" in audit.findings[0].message


def test_a_conversation_chain_may_be_far_deeper_than_the_call_stack():
    (only,) = read(chain(*((n, n - 1 if n else None) for n in reversed(range(20_000))))).examples
    assert len(only.prompt) == 39_999


@given(st.lists(st.none() | st.integers(0, 30), min_size=1, max_size=25), st.randoms())
def test_every_leaf_gives_its_whole_path_in_any_row_order(choices, random):
    parents = {n: None if choice is None or n == 0 else choice % n for n, choice in enumerate(choices)}

    def path(n):
        return [] if n is None else [*path(parents[n]), f"q{n}"]

    rows = chain(*random.sample(list(parents.items()), len(parents)))
    contexts = [[message["content"] for message in record["prompt"][::2]] for record in records(rows)]
    assert contexts == [path(row["id"]) for row in rows if row["id"] not in parents.values()]


def test_whole_chains_are_held_out():
    rows = [row for n in range(0, 30, 3) for row in chain((n, None), (n + 1, n), (n + 2, n + 1))]
    parts = split(read(rows, inner_rows=True).examples, validation_fraction=0.2)
    assert (len(parts.train), len(parts.validation)) == (24, 6)
    assert not {example.tree for example in parts.train} & {example.tree for example in parts.validation}


@given(st.lists(st.integers(0, 9), min_size=2, max_size=40), st.floats(0.01, 0.95), st.integers(0, 5))
def test_no_prompt_is_on_both_sides_nor_a_conversation_that_goes_on_from_it(prompts, fraction, seed):
    contexts = [[user(f"q{n // 2}"), *([assistant("a"), user("more")] if n % 2 else [])] for n in prompts] + [
        [user(f"q{n // 2}")] for n in prompts
    ]
    examples = read(
        [{"prompt": context, "chosen": f"a{n}", "rejected": "r"} for n, context in enumerate(contexts)]
    ).examples
    parts = split(examples, validation_fraction=fraction, split_seed=seed)
    train, held_out = ({example.prompt[0]["content"] for example in part} for part in (parts.train, parts.validation))
    assert train and not train & held_out
    assert len(parts.train) + len(parts.validation) == len(examples)


def test_limiting_the_training_examples_leaves_the_held_out_ones_alone():
    examples = read(pairs(50)).examples
    few = split(examples, max_examples=5)
    assert (len(few.train), few.validation) == (5, split(examples).validation)


def test_a_parent_of_0_opens_a_conversation_unless_a_row_has_that_id():
    assert finding_rows(read(chain((1, 0), (2, -1)))) == {}
    assert [len(example.prompt) for example in read(chain((0, None), (1, 0))).examples] == [3]


def comb(rounds):
    return chain(*((n, (n - 2 if n % 2 == 0 else n - 1) if n else None) for n in range(2 * rounds)))


def test_a_conversation_chain_with_a_leaf_at_every_round_has_a_limit():
    assert [len(example.prompt) for example in read(comb(3)).examples] == [3, 5, 7]
    with pytest.raises(InputError, match=r"repeat 500,500 earlier rounds, and the limit .* 500,000. Row 2000 alone"):
        read(comb(1000))


@pytest.mark.parametrize(("cells", "kind"), [({"chosen": ""}, "empty"), ({"image": "gone.png"}, "unreadable")])
def test_a_finding_names_the_earlier_row_that_is_at_fault(cells, kind):
    rows = [{"id": n, "parent_id": n - 1, "prompt": f"q{n}", "chosen": "a", "rejected": ""} for n in (1, 2, 3, 4)]
    rows[1] |= cells
    rows[2]["rejected"], rows[3]["rejected"], rows[3]["parent_id"] = "b", "b", 0
    audit = read(rows)
    assert finding_rows(audit) == {kind: [2]} and audit.findings[0].detail.startswith("Row 2")
