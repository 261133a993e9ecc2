"""Whatever is done to a dataset, no prompt changes its side of the split."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_studio import InputError
from llm_studio.data.contamination import filter_untrained, history_of
from llm_studio.data.corrections import apply_corrections
from llm_studio.data.mixing import MixSource, mix_counts, mix_versions, without_repeats
from llm_studio.data.split import split_examples
from llm_studio.data.table import from_records
from llm_studio.data.versions import DatasetVersion
from llm_studio.settings.config import DataSettings
from tests.support.tables import assistant, pairs, user


def version(rows, validation=None):
    return DatasetVersion.from_tables(*(table and from_records(enumerate(table, 1)) for table in (rows, validation)))


def split(dataset, **given):
    return split_examples(
        dataset.audit.examples, dataset.audit.validation, DataSettings(train="t", **given), dataset.split_history
    )


def conversation(topic, steps):
    return [user(f"topic {topic}"), *(message for step in steps for message in (assistant("a"), user(f"step {step}")))]


PROMPT = st.builds(conversation, st.integers(0, 14), st.lists(st.integers(0, 1), max_size=2))
ROW = st.builds(lambda prompt, n: {"prompt": prompt, "chosen": f"a{n}", "rejected": "r"}, PROMPT, st.integers(0, 3))
ROWS = st.lists(ROW, min_size=2, max_size=10)
CHANGE = st.tuples(st.sampled_from(["append", "drop", "edit", "mix"]), ROWS, st.integers(0, 99))


def changed(before, verb, rows, number):
    example = before.all_examples[number % len(before.all_examples)]
    if verb == "append":
        return before.append(version(rows))
    if verb == "drop":
        return before.edit([example.key])
    if verb == "edit":
        return before.edit(changed={example.key: apply_corrections(example, {"prompt": rows[0]["prompt"]})})
    both = without_repeats([before, version(rows)], ["x", "y"])
    counts = mix_counts([len(source.audit.examples) for source in both], [1, 1])
    return mix_versions([MixSource(1, "x", both[0], counts[0], 0), MixSource(2, "y", both[1], counts[1], number % 2)])


@settings(max_examples=150)
@given(ROWS, st.none() | ROWS, st.lists(CHANGE, max_size=6), st.floats(0.05, 0.6), st.integers(0, 3))
def test_no_version_trains_on_what_another_held_out(rows, validation, changes, fraction, seed):
    validation = validation and [
        row | {"prompt": [user(f"held {n}"), *row["prompt"][1:]]} for n, row in enumerate(validation)
    ]
    latest, trained, held_out, left_out = version(rows, validation), [], [], set()
    for change in [None, *changes]:
        try:
            after = changed(latest, *change) if change else latest
            parts = split(after, validation_fraction=fraction, split_seed=seed)
        except InputError:  # Nothing was new, or nothing would be left.
            continue
        if not (change and change[0] in ("mix", "edit")):  # A prompt stays, and is not merely left out.
            assert (
                not {example.key for example in [*trained, *held_out]}
                & {example.key for example in parts.left_out} - left_out
            )
        latest, trained, held_out = after, trained + parts.train, held_out + parts.validation
        left_out = {example.key for example in parts.left_out}
        assert len(parts.train + parts.validation + parts.left_out) == len(
            {example.key for example in latest.all_examples}
        )
        assert filter_untrained(held_out, history_of(trained)) == held_out


def test_the_held_out_share_keeps_up_with_a_growing_dataset():
    rows, latest = pairs(400), version(pairs(100))
    assert split(latest.edit()) == split(latest)
    for end in range(103, 401, 33):
        before, latest = split(latest), latest.append(version(rows[:end]))
        after = split(latest)
        assert after.validation[: len(before.validation)] == before.validation and not after.left_out
        assert len(after.validation) == round(end / 10)


def test_a_corrected_or_returning_prompt_keeps_its_side():
    first = version(pairs(40))
    held, *others = split(first).validation
    later = first.edit([others[0].key], changed={held.key: apply_corrections(held, {"prompt": "With no typo?"})})
    later = later.append(
        version([{"prompt": others[0].prompt[0]["content"].upper(), "chosen": "new", "rejected": "r"}])
    )
    assert [example.key for example in split(later).validation] == [
        held.key,
        *(example.key for example in others[1:]),
        "2:1",
    ]


def test_an_example_that_joins_both_sides_is_left_out_with_a_note():
    rows = [{"prompt": conversation(0, [n]), "chosen": "a", "rejected": "r"} for n in range(10)]
    parts = split(version(rows).append(version([rows[0] | {"prompt": conversation(0, [])}])))
    assert (len(parts.train), len(parts.validation)) == (9, 1) and "Left out: 1 example (rows 11)" in parts.notes()[0]


def test_a_known_prompt_that_a_mix_related_to_the_other_side_is_left_out():
    short, long, other = (
        {"prompt": prompt, "chosen": "a", "rejected": "r"}
        for prompt in (conversation(0, []), conversation(0, [0]), conversation(7, []))
    )
    mixed = changed(version([short]), "mix", [long, other], 0)
    parts = split(mixed.append(version([long | {"chosen": "new"}])), validation_fraction=0.5)
    assert "new" in [example.answer["content"] for example in parts.left_out]


def test_a_new_answer_to_a_validation_prompt_goes_to_the_validation_examples():
    later = version(pairs(4), pairs(6)[4:]).append(version([pairs(5)[4] | {"chosen": "new"}, pairs(7)[6]]))
    assert ([e.key for e in later.audit.validation], later.audit.examples[-1].key) == (["v1", "v2", "2:1"], "2:2")


@pytest.mark.parametrize(("shares", "counts"), [([70, 30], [70, 30]), ([0.5, 0.5], [30, 30]), ([9, 1], [100, 11])])
def test_a_mix_is_as_large_as_its_shares_allow(shares, counts):
    assert mix_counts([100, 30], shares) == counts
