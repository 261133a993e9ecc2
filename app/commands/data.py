"""The `llm-studio data` commands."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from llm_studio.errors import InputError
from llm_studio.utils.wording import comma_list, pluralize

from .terminal import echo, sanitize, warn

if TYPE_CHECKING:
    from llm_studio.data.audit import Audit
    from llm_studio.data.examples import Example
    from llm_studio.data.findings import Finding
    from llm_studio.encoding.encoder import ExampleEncoder

app = typer.Typer(no_args_is_help=True, help="Check, convert and preview a table.", rich_markup_mode=None)

TableFile = Annotated[str, typer.Argument(help="A table file, or hf://OWNER/NAME.")]
ColumnRoles = Annotated[
    list[str] | None, typer.Option("--map", metavar="ROLE=COLUMN", help="Others are guessed; ROLE= unsets.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook, table of a zip or CONFIG/SPLIT on the Hub.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="That of a text file.  [default: detected]")]
HeaderRow = Annotated[int | None, typer.Option(metavar="N", help="The row with the columns' names; 0 for none.")]
ValueMeanings = Annotated[
    list[str] | None,
    typer.Option("--value", metavar="CELL=MEANING", help="A winner's or label's meaning: a, b, tie, good or bad."),
]
Cells = Annotated[str | None, typer.Option(help="What lists in cells are: text, rounds or alternatives.")]
Comparisons = Annotated[str | None, typer.Option(help="The pairs of several answers: all, or best_worst.")]
InnerRows = Annotated[bool, typer.Option("--inner-rows", help="Also train the inner rows of chains.")]
MinGap = Annotated[float, typer.Option(help="Pair scored answers only this far apart or more.")]
Threshold = Annotated[float | None, typer.Option(help="Label scores of at least this as good, and others as bad.")]
IgnoreScores = Annotated[bool, typer.Option("--ignore-scores", help="Keep pairs whose scores are equal or reversed.")]
RawNumbers = Annotated[bool, typer.Option("--raw-numbers", help="Read a sheet's 15% as the 0.15 that it stores.")]
GarbledText = Annotated[str | None, typer.Option(help="What to do with text such as 'cafÃ©': repair, or keep.")]
MaxLength = Annotated[int | None, typer.Option(help="Cut examples to so many tokens.  [default: cut no answer]")]
TrustRemoteCode = Annotated[bool, typer.Option("--trust-remote-code", help="Run the model's own code.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def example(file: Annotated[Path, typer.Argument(help="A new file that ends in .csv.")]) -> None:
    """Write the bundled example: 300 model-written pairs."""
    from llm_studio.data.example import FILE

    if file.suffix.lower() != ".csv" or file.exists():
        raise InputError(f"Name a file that ends in .csv and does not exist yet, in place of {file}.")
    shutil.copyfile(FILE, file)


@app.command()
def check(
    context: typer.Context,
    file: TableFile,
    columns: ColumnRoles = None,
    values: ValueMeanings = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    cells: Cells = None,
    comparisons: Comparisons = None,
    inner_rows: InnerRows = False,
    min_gap: MinGap = 0.0,
    threshold: Threshold = None,
    ignore_scores: IgnoreScores = False,
    raw_numbers: RawNumbers = False,
    garbled_text: GarbledText = None,
    validation: Annotated[str | None, typer.Option(help="A separate validation table.")] = None,
    validation_sheet: Annotated[str | None, typer.Option(help="The sheet or split to evaluate on.")] = None,
    model: Annotated[str | None, typer.Option(help="Also check cuts and the chat template for this model.")] = None,
    max_length: MaxLength = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: AsJson = False,
) -> None:
    """Audit a table: its shape, its columns and what is wrong with it."""
    from llm_studio.data.column_mapping import SHAPES
    from llm_studio.data.findings import Finding
    from llm_studio.settings.objectives import objectives_for

    from ..formatting import format_read_options

    if model is None and (max_length or trust_remote_code):
        raise typer.BadParameter("--max-length and --trust-remote-code need --model.")
    audit = _audit_file(context)
    summary = audit.summary()
    if model:
        from llm_studio.encoding.preview import inspect_examples, with_trained_turns

        examples = [*audit.examples, *(audit.validation or [])]
        encoder = _load_encoder(model, trust_remote_code, max_length, examples)
        inspection = inspect_examples(
            encoder, with_trained_turns(audit.examples, "auto"), with_trained_turns(audit.validation or [], "auto")
        )
        summary["findings"] += [Finding.from_dict(values).to_dict() for values in inspection["findings"]]
        summary["suggested_max_length"] = inspection["suggested_max_length"]
    if as_json:
        print(json.dumps(summary))
        return
    shape = SHAPES[audit.shape].title if audit.shape in SHAPES else "A stored dataset"
    echo(f"{shape}: {pluralize(audit.rows, 'row')}, {pluralize(len(audit.examples), 'example')}")
    mapped = (f"{role} = {comma_list(c) if isinstance(c, list) else c}" for role, c in summary["mapping"].items())
    echo(f"Columns: {'; '.join(mapped)}")
    if summary["values"]:
        echo(f"Values: {comma_list((f'{text} = {meaning}' for text, meaning in summary['values'].items()), 30)}")
    if read_options := format_read_options(audit.parts[0]):
        echo(f"Read with: {read_options}")
    objectives = comma_list(objectives_for(summary["kind"])) or "none yet. Make pairs first, with 'llm-studio pairs'"
    echo(f"Objectives: {objectives}\nRow numbers are {summary['numbering']}.")
    if model:
        echo(f"Suggested max_length: {summary['suggested_max_length']}")
    print_findings(summary["findings"])
    if not summary["findings"]:
        echo("\nNo problems were found.")


def print_findings(findings: list[dict[str, Any]]) -> None:
    for finding in findings:
        rows = f"\n  Rows: {comma_list(finding['rows'], 20)}" if finding["rows"] else ""
        echo(f"\n{finding['severity']}: {finding['message']}{rows}")


@app.command()
def convert(
    context: typer.Context,
    file: TableFile,
    columns: ColumnRoles = None,
    values: ValueMeanings = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    cells: Cells = None,
    comparisons: Comparisons = None,
    inner_rows: InnerRows = False,
    min_gap: MinGap = 0.0,
    threshold: Threshold = None,
    ignore_scores: IgnoreScores = False,
    raw_numbers: RawNumbers = False,
    garbled_text: GarbledText = None,
) -> None:
    """Print one example a line, in TRL's conversational format."""
    from llm_studio.utils.files import json_line

    audit = _audit_file(context)
    _warn_about(audit.findings)
    sys.stdout.buffer.writelines(json_line(example.to_exported_dict()) for example in audit.examples)


@app.command()
def preview(
    context: typer.Context,
    file: TableFile,
    model: Annotated[str, typer.Option(help="A Hub name or a local folder.")],
    max_length: MaxLength = None,
    columns: ColumnRoles = None,
    values: ValueMeanings = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    cells: Cells = None,
    comparisons: Comparisons = None,
    inner_rows: InnerRows = False,
    min_gap: MinGap = 0.0,
    threshold: Threshold = None,
    ignore_scores: IgnoreScores = False,
    raw_numbers: RawNumbers = False,
    garbled_text: GarbledText = None,
    trust_remote_code: TrustRemoteCode = False,
    train_on: Annotated[Literal["auto", "last_answer", "all_answers"], typer.Option(help="As data.train_on.")] = "auto",
    as_json: AsJson = False,
) -> None:
    """Show which tokens are trained, masked and cut. With --json, print every example's ids and labels."""
    audit = _audit_file(context)
    encoder = _load_encoder(model, trust_remote_code, max_length, audit.examples)
    from llm_studio.encoding.preview import with_trained_turns

    examples = with_trained_turns(audit.examples, train_on)
    encoded, findings = encoder.encode(examples)
    _warn_about([*audit.findings, *findings])
    for note in encoder.chat.notes:
        warn(note)
    if not as_json:
        _print_tokens(encoder, examples)
        return
    for example in encoded:
        names = ("chosen", "rejected") if len(example.sides) == 2 else ("completion",)
        *earlier, last = example.turns or example.sides[:1]
        record: dict[str, object] = {n: s.to_dict() for n, s in zip(names, (last, *example.sides[1:]), strict=True)}
        record |= {"earlier_turns": [turn.to_dict() for turn in earlier]} if earlier else {}
        print(json.dumps(record | ({} if example.label is None else {"label": example.label})))


def _audit_file(context: typer.Context) -> "Audit":
    """Audits the command's file. The options for reading a file are named after the reading settings."""
    from rich.console import Console
    from rich.progress import Progress

    from llm_studio.data.audit import audit_sources
    from llm_studio.data.column_mapping import parse_assignments
    from llm_studio.data.progress import watch_progress
    from llm_studio.data.shapes.label_mapping import parse_values
    from llm_studio.settings.config import ReadingSettings
    from llm_studio.settings.loading import validate_settings

    params = context.params
    reading = {name: params[name] for name in ReadingSettings.model_fields if name in params}
    reading |= {"columns": parse_assignments(params["columns"] or []), "values": parse_values(params["values"] or [])}
    settings = validate_settings(ReadingSettings, reading)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading", total=1)
        with watch_progress(lambda stage, share: bar.update(task, description=stage, completed=share)):
            audit = audit_sources(params["file"], params.get("validation"), settings)
    for note in audit.notes:
        warn(note)
    return audit


def _load_encoder(
    model: str, trust_remote_code: bool, max_length: int | None, examples: list["Example"]
) -> "ExampleEncoder":
    from llm_studio.models.model_config import fetch_model_config
    from llm_studio.models.ref import ModelRef
    from llm_studio.settings.config import LengthSettings
    from llm_studio.settings.loading import load_model_settings, validate_settings

    ref = ModelRef.from_settings(load_model_settings({"name": model, "trust_remote_code": trust_remote_code}))
    limits = validate_settings(LengthSettings, {} if max_length is None else {"max_length": max_length})
    fetch_model_config(ref)
    from llm_studio.encoding.loading import load_encoder

    return load_encoder(ref, limits, examples)


def _warn_about(findings: list["Finding"]) -> None:
    for finding in findings:
        warn(f"{finding.severity}: {finding.message_with_rows}")


def _print_tokens(encoder: "ExampleEncoder", examples: Sequence["Example"]) -> None:
    from rich.console import Console
    from rich.text import Text

    from llm_studio.encoding.preview import build_token_view

    console, styles = Console(), {"masked": "dim", "trained": "bold green", "cut": "red strike"}
    marks = {"masked": "{}", "trained": "[[{}]]", "cut": "[cut: {}]"}
    console.print("Trained tokens are in [[double brackets]].", markup=False)
    for attempt in (each for each in encoder.encode_each(examples[:3]) if each.truncated):
        view = build_token_view(encoder.chat, attempt)
        earlier = [("earlier, as it would be generated", runs) for runs in view["earlier_turns"]]
        for name, runs in (*earlier, *zip(("answer", "rejected answer"), view["sides"], strict=False)):
            console.rule(f"Row {comma_list(attempt.example.rows)}: {name}")
            spans = ((marks[state].format(sanitize(text)), styles[state]) for state, text in runs)
            console.print(Text.assemble(*spans))
