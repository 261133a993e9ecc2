"""Reading a dataset's table again, mixing datasets that overlap, and which version follows which."""

import pandas as pd
import pytest

from llm_studio import InputError
from llm_studio.data.readers.encodings import decode_again
from llm_studio.data.versions import DatasetVersion
from tests.support.tables import assistant, pairs, user, write_csv


def add(studio, rows, name="export.csv", **reading):
    return studio.datasets.add(pd.DataFrame(rows), name, **reading)


def examples(studio, dataset):
    return studio.datasets.examples(dataset.id, limit=999)["examples"]


def findings(studio, dataset):
    return {finding["kind"]: finding["rows"] for finding in studio.datasets.audit(dataset.id)["findings"]}


def read_again(studio, dataset, index, **columns):
    part = (folder := studio.dataset_folder(dataset.id)).parts()[index]
    reading = part.reading.model_copy(update={"columns": part.reading.columns | columns})
    return studio.uploads.read_again(dataset, part, DatasetVersion.from_tables(*folder.tables(part), reading))


@pytest.fixture
def grown(studio):
    """A sheet with a blank answer and a repeat, fixed and edited, and then appended whole when it had grown."""
    rows = [*pairs(6), pairs(1)[0], {"prompt": "Blank?", "chosen": "", "rejected": "No"}]
    dataset = studio.datasets.fix(studio.datasets.fix(add(studio, rows).id, "empty").id, "duplicate")
    dataset = studio.datasets.edit(dataset.id, drop=["2"], flip=["3"], change={"4": {"chosen": "Better"}})
    new = [*pairs(10)[6:], {"prompt": "Same?", "chosen": "Yes", "rejected": "Yes"}]
    dataset = studio.datasets.append(dataset.id, pd.DataFrame(rows + new))
    return studio.datasets.edit(dataset.id, drop=["2:9"], change={"2:10": {"rejected": "Worse"}})


def test_a_grown_sheet_brings_back_no_finding_that_was_fixed(studio, grown):
    assert (grown.examples, findings(studio, grown)) == (8, {"identical": [21]})


@pytest.mark.parametrize("index", [0, 1])
def test_columns_that_are_saved_unchanged_change_nothing(studio, grown, index):
    again = read_again(studio, grown, index)
    assert (examples(studio, again), findings(studio, again)) == (examples(studio, grown), findings(studio, grown))


def test_a_lone_table_keeps_its_edits_unless_its_examples_now_read_differently(studio):
    edited = studio.datasets.edit(add(studio, pairs(4)).id, drop=["1"], change={"2": {"chosen": "Better"}})
    assert examples(studio, read_again(studio, edited, 0)) == examples(studio, edited)
    swapped = read_again(studio, edited, 0, answer="rejected", rejected_answer="chosen")
    assert [each["chosen"] for each in examples(studio, swapped)] == [[assistant(row["rejected"])] for row in pairs(4)]
    restored = examples(studio, read_again(studio, swapped, 0, answer="chosen", rejected_answer="rejected"))
    assert [each["chosen"] for each in restored] == [[assistant(row["chosen"])] for row in pairs(4)[2:]]


def test_training_an_appended_files_inner_rows_brings_back_nothing_that_was_passed_over(studio):
    chain = [row | {"id": n + 10, "parent_id": 10 if n else None} for n, row in enumerate(pairs(6)[4:])]
    rows = [row | {"id": n, "parent_id": None} for n, row in enumerate(pairs(4), 1)]
    dataset = studio.datasets.edit(add(studio, rows).id, drop=["1"])
    fixed = studio.datasets.fix(studio.datasets.append(dataset.id, pd.DataFrame(rows + chain)).id, "unused_inner")
    assert [each["key"] for each in examples(studio, fixed)] == ["2", "3", "4", "2:5", "2:6"]


def test_the_encoding_is_changed_after_saving(studio, tmp_path):
    row = {"prompt": "Où est le café ?", "chosen": "Derrière la gare", "rejected": "Non"}
    path = write_csv(tmp_path / "t.csv", [row], "mac_roman")
    first = studio.datasets.add(pd.DataFrame(pairs(2)))
    garbled = studio.datasets.append(first.id, path, encoding="latin-1")
    assert examples(studio, garbled)[-1]["prompt"] != [user(row["prompt"])]
    part = (folder := studio.dataset_folder(garbled.id)).parts()[1]
    table = folder.tables(part)[0]
    with pytest.raises(InputError, match="Row 2 is not valid utf-8"):
        decode_again(table, "utf-8")
    fixed = studio.uploads.read_again(garbled, part, DatasetVersion.from_tables(decode_again(table, "mac-roman")))
    for dataset in (fixed, read_again(studio, fixed, 1)):  # The stored table has changed too.
        assert [each["prompt"] for each in examples(studio, dataset)[2:]] == [[user(row["prompt"])]]
        assert studio.datasets.audit(dataset.id)["sources"][1]["encoding"] == "mac-roman"


def test_a_mix_of_datasets_that_overlap_repeats_nothing(studio):
    first, second = add(studio, [*pairs(30), *pairs(2)]), add(studio, pairs(40)[20:])
    mix = studio.datasets.mix({first.id: 50, second.id: 50})
    prompts = sorted(each["prompt"][0]["content"] for each in examples(studio, mix))
    assert prompts == sorted(row["prompt"] for row in pairs(40))
    validated = add(studio, pairs(50)[40:], validation=pd.DataFrame(pairs(25)[20:]))
    mix = studio.datasets.mix({validated.id: 10, second.id: 15})
    assert (mix.examples, "shared_prompts" in findings(studio, mix)) == (25, False)
    with pytest.raises(InputError, match="no example that the others lack"):
        studio.datasets.mix({second.id: 1, studio.datasets.clone(second.id).id: 1})


def test_versions_go_by_descent_and_a_branch_says_so(studio):
    def latest(dataset):
        return [each.id for each in studio.datasets.latest_versions(dataset.id)]

    v1, unrelated = add(studio, pairs(4)), add(studio, pairs(9)[5:])
    v2 = studio.datasets.append(v1.id, pd.DataFrame(pairs(5)))
    v3, other = studio.datasets.edit(v2.id, drop=["1"]), studio.datasets.edit(unrelated.id, drop=["1"])
    assert (v3.version, other.version, latest(v1), latest(unrelated)) == (3, 2, [v3.id], [other.id])
    branch = studio.datasets.edit(v1.id, drop=["2"])
    assert branch.change == "Dropped 1 example (row 2). A branch of v1, without the changes of v2, v3"
    assert (branch.version, latest(v2), latest(v3), latest(v1)) == (4, [v3.id], [], [v3.id, branch.id])
    studio.datasets.delete(v2.id)
    (studio.home / "studio.db").unlink()
    assert latest(v1) == [v3.id, branch.id]


def test_an_edit_cannot_blank_an_earlier_turn(studio):
    dataset = add(studio, [{"prompt": [user("a"), assistant("b"), user("c")], "chosen": "d", "rejected": "e"}])
    with pytest.raises(InputError, match="is empty in message 2"):
        studio.datasets.edit(dataset.id, change={"1": {"prompt": [user("a"), assistant(" "), user("c")]}})
