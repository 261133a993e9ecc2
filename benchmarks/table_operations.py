"""The growth benchmark's operations on tables, which return their seconds, and its writers of awkward files."""

import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from app.pages import open_page
from app.widgets.page import Page, PageContext
from llm_studio import InputError
from llm_studio.data.experiment_data import load_experiment_data
from llm_studio.data.run_history import iter_training_examples
from llm_studio.inference.prompts import unique_prompts
from llm_studio.records.answers import AnswerLength, AnswerPair
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.training_history import TrainingHistory
from llm_studio.reports.habits import find_habits, with_rows
from llm_studio.settings.loading import load_config
from llm_studio.studio import Studio
from llm_studio.utils.files import write_json


def import_table(path: Path) -> float:
    studio = Studio()
    return _time_calls(lambda: studio.datasets.add(path))


def open_columns(path: Path) -> float:
    context, location = _upload(path)
    return _time_calls(lambda: _require_preview(open_page(context, location)))


def change_column(path: Path) -> float:
    """Times the second of the two changes that swap the answers."""
    page = open_page(*_upload(path))

    def choose(role: str, column: str) -> None:
        page.set_field(role, column)
        page.dispatch(role, {role: column})

    choose("role.answer", "rejected")
    return _time_calls(lambda: choose("role.rejected_answer", "chosen"), lambda: _require_preview(page))


def open_audit(_path: Path) -> float:
    context = PageContext(Studio(), "/", "")
    return _time_calls(lambda: open_page(context, "dataset/1").render())


def search(_path: Path) -> float:
    page = open_page(PageContext(Studio(), "/", ""), "dataset/1/conversations")
    page.set_field("search", "word1234")
    return _time_calls(lambda: page.dispatch("search_go", {"search_go": True}), page.render)


def check_rules(_path: Path) -> float:
    checks = {"contains": "word12", "never_contains": "so word7", "never_matches": r"(?i)\bword1\d7 café"}
    limits = {"max_words": 100, "min_words": 5, "valid_json": True}
    rules = [{"name": check, check: value} for check, value in (checks | limits).items()]
    studio = Studio()
    return _time_calls(lambda: studio.rule_checks.audit(1, rules))


def trace_habits(_path: Path) -> float:
    """Times the end of a run whose 100 answers have twelve habits, each in some of the training rows."""
    dataset = Studio().dataset_folder(1)
    run, length = RunFolder(dataset.path.with_name("run")), AnswerLength(tokens=80, cut=False)
    run.path.mkdir()
    run.write_config(load_config({"model": {"name": "a/b"}, "data": {"train": str(dataset.train_file())}}))
    data = load_experiment_data(run.config(), TrainingHistory())
    write_json(run.training_keys_file, [example.key for example in data.split.train])

    def answer(text: str | None, first_word: int) -> str:
        return " ".join([*(f"word{first_word + n}." for n in range(6)), str(text)])

    pairs = [
        AnswerPair(
            **dict(p),
            start=answer(p.rejected, 10),
            tuned=answer(p.chosen, 20),
            start_extent=length,
            tuned_extent=length,
        )
        for p in unique_prompts(data.held_out)[:100]
    ]
    del data
    return _time_calls(lambda: with_rows(find_habits(pairs), iter_training_examples(run) or ()))


def append(_path: Path) -> float:
    studio = Studio()
    rows = pd.DataFrame([{"prompt": f"q{n}", "chosen": "a", "rejected": "b"} for n in range(50)])
    return _time_calls(lambda: studio.datasets.append(1, rows))


def refuse(path: Path) -> float:
    read, started = load_config if path.suffix == ".yaml" else Studio().datasets.add, time.perf_counter()
    try:
        read(path)
    except InputError as error:
        if "limit" in str(error):
            return time.perf_counter() - started
    raise SystemExit(f"{path.name} was not refused by a limit.")


def write_branching_chain(path: Path, rows: int) -> None:
    """Writes a conversation chain that has a leaf at every round."""
    lines = (f"{n},{(n - 1) // 2 * 2 if n else ''},q{n},a{n},r{n}\n" for n in range(rows))
    path.write_text("id,parent_id,prompt,chosen,rejected\n" + "".join(lines))


def write_stray_cell(path: Path) -> None:
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("prompt", "chosen", "rejected"), ("q", "a", "b")]):
            sheet.write_row(row, 0, cells)
        sheet.write("XFD1048576", "x")


def write_too_many(path: Path) -> None:
    header, row = ("prompt,answer\n", "q,a\n") if path.suffix == ".csv" else ("", '{"prompt": "q", "answer": "a"}\n')
    path.write_text(header + row * 2_000_001)


def write_expanding(path: Path) -> None:
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 4096), pa.array(["a" * 10**6]))
    pq.write_table(pa.table({"prompt": texts}), path, compression="zstd", store_schema=False)


def write_aliases(path: Path) -> None:
    path.write_text("".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(9)))


def _upload(path: Path) -> tuple[PageContext, str]:
    studio = Studio()
    with path.open("rb") as file:
        return PageContext(studio, "/", ""), f"import/{studio.uploads.receive(path.name, file)}"


def _require_preview(page: Page) -> None:
    if not (preview := page.render()["preview"]) or "500 examples" not in str(preview.dump()):
        raise SystemExit("The page shows no examples.")


def _time_calls(*calls: Callable[[], object]) -> float:
    started = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - started
