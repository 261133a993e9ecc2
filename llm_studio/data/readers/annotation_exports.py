"""Exports of annotation tools, whose labels no single field holds. Plain columns are added, and the others stay."""

import re
from collections import Counter, defaultdict
from itertools import starmap
from statistics import fmean
from typing import Any

from llm_studio.data.field_paths import get_path
from llm_studio.data.readers.chat_exports import open_webui_branch
from llm_studio.data.table import Row, Table, as_text, is_blank, list_objects, parse_nested

DISPUTED = "disputed"  # What annotators with no majority give. It is read as a tie.

_SCORE_QUESTION = re.compile("score|rating|quality|stars|helpful", re.IGNORECASE)

Responses = dict[str, list[Any]]  # The annotators' responses, by question.


def with_plain_columns(table: Table) -> Table:
    columns = set(table.columns)
    if {"data", "annotations"} <= columns and table.has("annotations.0.result"):
        return _add_consensus(table, [_parse_label_studio(row) for _, row in table.rows()], "Label Studio")
    if {"annotation_id", "annotator"} <= columns:
        return _add_label_studio_winner(table)
    if {"fields", "responses"} <= columns and all(isinstance(cell, dict) for cell in table.sample("responses")):
        return _add_consensus(table, [_parse_argilla(row) for _, row in table.rows()], "Argilla")
    if any(f"{name}.users" in columns for name in columns if name.endswith(".responses")):
        return _add_consensus(table, [_parse_flat_argilla(row) for _, row in table.rows()], "Argilla")
    if table.has("snapshot.chat") and table.has("meta.message_id"):
        return _add_open_webui_columns(table)
    if "translation" in columns and {"translation.language_pair", "translation.required_directions"} <= {*table.fields}:
        return _add_alma_columns(table)
    return table


def _add_consensus(table: Table, rows: list[Responses], tool: str) -> Table:
    """Returns the table with a column for each question, which holds the annotators' consensus."""
    questions = list(dict.fromkeys(question for row in rows for question in row))
    added = {question: [_majority(question, row.get(question, [])) for row in rows] for question in questions}
    orders = [name for name, cells in added.items() if any(isinstance(cell, list) for cell in cells)]
    if tool == "Argilla" and len(orders) == 1 and _is_ranking(added[orders[0]]):
        added["order"] = added.pop(orders[0])
    note = (
        f"This is an export of {tool}. Each question is a column, with what most annotators said; a score, their mean."
    )
    flat = [name for name in table.columns if re.search(r"\.(responses|suggestion)\b", name)]
    return table.with_columns(added, note, flat) if added else table


def _is_ranking(cells: list[Any]) -> bool:
    """Returns whether every row lists the same options, as a ranking does and a choice of labels does not."""
    return len({frozenset(map(as_text, cell)) for cell in cells if isinstance(cell, list)}) == 1


def _majority(question: str, values: list[Any]) -> Any:
    if not (values := [value for value in values if not is_blank(value)]):
        return None
    if len(values) > 1 and _SCORE_QUESTION.search(question) and all(type(value) in (int, float) for value in values):
        return fmean(values)
    (commonest, count), *_ = Counter(map(as_text, values)).most_common(1)
    return next(value for value in values if as_text(value) == commonest) if 2 * count > len(values) else DISPUTED


def _parse_label_studio(row: Row) -> Responses:
    responses: Responses = defaultdict(list)
    for annotation in list_objects(row["annotations"]):
        if annotation.get("was_cancelled"):
            continue
        for result in list_objects(annotation.get("result")):
            value, kind = result.get("value"), as_text(result.get("type"))
            if kind == "pairwise":
                responses[_pairwise_name(annotation, result)].append(get_path(value, "selected"))
            elif kind == "ranker":
                responses["order"].append(get_path(value, "ranker.rank"))
            elif kind in ("choices", "rating", "number", "textarea"):
                given = get_path(value, "text" if kind == "textarea" else kind)
                is_single = isinstance(given, list) and len(given) == 1
                responses[as_text(result.get("from_name")) or kind].append(given[0] if is_single else given)
    return responses


def _pairwise_name(annotation: Row, result: Row) -> str:
    count = sum(item.get("type") == "pairwise" for item in list_objects(annotation["result"]))
    return "winner" if count == 1 else as_text(result.get("from_name"))


def _add_label_studio_winner(table: Table) -> Table:
    """Adds the winner to a JSON-MIN or CSV export, which has a row per annotation and a column per question."""
    pairwise = [path for name in table.columns if table.has(path := f"{name}.0.selected")]
    if len(pairwise) != 1:
        return table
    note = f"This is an export of Label Studio. The column 'winner' is '{pairwise[0]}'."
    return table.with_columns({"winner": table.cells(pairwise[0])}, note, [pairwise[0].removesuffix(".0.selected")])


def _parse_argilla(row: Row) -> Responses:
    if row.get("status") == "discarded" or not isinstance(row["responses"], dict):
        return {}
    return {name: [item.get("value") for item in list_objects(given)] for name, given in row["responses"].items()}


def _parse_flat_argilla(row: Row) -> Responses:
    responses = {}
    for name in row:
        if name.endswith(".responses") and isinstance(values := parse_nested(row[name]), list):
            states = parse_nested(row.get(f"{name}.status")) or [None] * len(values)
            submitted = [value for value, state in zip(values, states, strict=False) if state in (None, "submitted")]
            responses[name.removesuffix(".responses")] = submitted
    return responses


def _add_open_webui_columns(table: Table) -> Table:
    rows = [{name: parse_nested(cell) for name, cell in row.items()} for _, row in table.rows()]
    rated = ((get_path(row, "snapshot.chat.chat"), as_text(get_path(row, "meta.message_id"))) for row in rows)
    added = {
        "messages": list(starmap(open_webui_branch, rated)),
        "label": [get_path(row, "data.rating") for row in rows],
    }
    note = (
        "This is Open WebUI's feedback. The column 'messages' leads up to the rated answer, and 'label' is its thumb."
    )
    return table.with_columns(added, note)


def _add_alma_columns(table: Table) -> Table:
    rows = [_parse_translations(parse_nested(cell)) for cell in table.cells("translation")]
    prompts, answers, scores = zip(*rows, strict=True)
    note = (
        "This has the shape of ALMA-R. The prompt is the source sentence. Its translations are ranked by people "
        "where Delta is set, and else by kiwi_xcomet or the scores that there are."
    )
    return table.with_columns({"prompt": list(prompts), "answers": list(answers), "scores": list(scores)}, note)


def _parse_translations(row: Any) -> tuple[Any, list[Any], list[Any]]:
    if not isinstance(row, dict):
        return None, [], []
    source, _, target = as_text(row.get("required_directions") or row.get("language_pair")).partition("-")
    gpt4, alma = f"gpt4_{target}", f"alma_{target}"
    if row.get("Delta"):
        return row.get(source), [row.get(gpt4), row.get(alma)], [row["Delta"], 0]
    scorer = next((name for name in ("kiwi_xcomet", "xcomet") if f"{gpt4}_{name}" in row), "kiwi")
    scores = [row.get(f"{name}_{scorer}") for name in (f"ref_{target}", gpt4, alma)]
    return row.get(source), [row.get(name) for name in (target, gpt4, alma)], scores
