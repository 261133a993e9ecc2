"""The model card, and the settings and lineage that travel with an export."""

import hashlib
import json
import re
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from llm_studio.export.formats import FORMATS
from llm_studio.export.shareable_settings import shareable_settings
from llm_studio.migrations.exports import migrate_cards
from llm_studio.models.ref import ModelKind, public_name
from llm_studio.records.lineage import LINEAGE_FILE, shareable_lineage
from llm_studio.records.record import FrozenStruct
from llm_studio.records.results import Report
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.run_metadata import AncestorRun
from llm_studio.records.verification import load_verification
from llm_studio.reports.metric_rows import metric_rows
from llm_studio.reports.scorecard import without_rule_names
from llm_studio.reports.sentences import model_judge, summary_text
from llm_studio.settings.config import ANSWER_KEYS, dump_yaml, flatten_config
from llm_studio.utils.files import atomic_write

Library = Literal["peft", "transformers", "gguf"]
_QUANTIZATION_ARGUMENTS = {
    "nf4": 'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype="{}"',
    "int8": "load_in_8bit=True",
}
_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_SCORING_SNIPPET = """\
messages = [{"role": "user", "content": "Hello!"}, {"role": "assistant", "content": "Hello! How can I help?"}]
inputs = tokenizer.apply_chat_template(messages, tokenize=True, return_dict=True, return_tensors="pt").to(model.device)
print(model(**inputs).logits[0, 0].item())  # The reward. Only its gap to that of another answer has a meaning."""


class ModelCard(FrozenStruct):
    """A line of a run's cards.jsonl: what a card needs besides the run's records, and the text that it gave.

    A line is added before its README is written, so a README that starts with no line's text is the user's own.
    """

    library: Library
    steps: int
    auto_class: str | None = Field(None, pattern=r"^\w+$")
    eos_token_ids: list[int] = []
    pad_token_id: int | None = None  # Of a reward model.
    size: int = 0
    sha256: str = ""


def write_card(run: RunFolder, folder: Path, card: ModelCard, appendix: bytes = b"") -> None:
    """Writes an export's README, with the user's `appendix` at its end, and its settings and lineage."""
    migrate_cards(run.cards_file, _export_folders(run))
    text = _render_card(run, folder, card).encode()
    if (digest := hashlib.sha256(text).hexdigest()) != card.sha256:
        ModelCard.append_jsonl(run.cards_file, [card.with_changes(size=len(text), sha256=digest)])
    _write_if_changed(folder / "README.md", text + appendix)
    _write_provenance(run, folder, card.steps)


def refresh_cards(run: RunFolder) -> None:
    """Renders the cards of the run's exports again, with its latest name, lineage and conclusion."""
    for folder in _export_folders(run):
        refresh_card(run, folder)


def refresh_card(run: RunFolder, folder: Path, auto_class: str | None = None) -> None:
    """Renders one card again. Text that the user added at its end is kept, and any other edit stops its updates."""
    migrate_cards(run.cards_file, _export_folders(run))
    readme = path.read_bytes() if (path := folder / "README.md").is_file() else b""
    for card in reversed(ModelCard.read_jsonl(run.cards_file)):
        if hashlib.sha256(readme[: card.size]).hexdigest() == card.sha256:
            write_card(run, folder, card.with_changes(auto_class=auto_class or card.auto_class), readme[card.size :])
            return
    _write_provenance(run, folder, run.metadata().trained_steps or 0)


def rewrite_card(run: RunFolder, folder: Path, source: RunFolder) -> None:
    """Writes the card of weights that were trained in `source`. Its README is not taken, since anyone may edit it."""
    migrate_cards(source.cards_file, _export_folders(source))
    library = "peft" if (folder / "adapter_config.json").is_file() else "transformers"
    if cards := [card for card in ModelCard.read_jsonl(source.cards_file) if card.library == library]:
        write_card(run, folder, cards[-1].with_changes(sha256=""))


def _export_folders(run: RunFolder) -> list[Path]:
    folders = [run.weights_folder(), *(export_format.folder(run) for export_format in FORMATS.values())]
    return [folder for folder in folders if folder and folder.is_dir()]


def _render_card(run: RunFolder, folder: Path, card: ModelCard) -> str:
    config, metadata, lineage = run.config(), run.metadata(), shareable_lineage(run, card.steps)
    objective, base = config.objective, public_name(config.model.name)
    header: dict[str, str | list[str]] = {"library_name": card.library, "tags": [objective.name, "preference-studio"]}
    if not objective.generates:
        header["pipeline_tag"] = "text-classification"
    if base == config.model.name:
        header["base_model"] = base
    elif not config.model.adapter and len(lineage) > 1:
        base = lineage[-2].name
    citation = f" ([arXiv:{objective.paper}](https://arxiv.org/abs/{objective.paper}))" if objective.paper else ""
    method = f"with {objective.label}{citation}" if objective.generates else "as a reward model"
    history = f"## Lineage\n\n{_render_lineage(lineage)}\n\n" if len(lineage) > 1 else ""
    usage = _render_gguf_usage(folder) if card.library == "gguf" else f"```python\n{_render_snippet(run, card)}\n```\n"
    settings = flatten_config(shareable_settings(run, config)) | dict.fromkeys(
        ("name", "data.train", "data.validation")
    )
    settings |= {key: None for key in settings if key.startswith(ANSWER_KEYS) and not objective.generates}
    strength = f" What it learnt is applied at a strength of {metadata.strength:g}." if metadata.strength else ""
    lines = [
        f"---\n{yaml.safe_dump(header)}---\n\n# {_escape(lineage[-1].name)}\n",
        f"{'A LoRA adapter for' if card.library == 'peft' else 'Tuned from'} {_escape(base)}, trained {method} "
        f"for {card.steps:,} steps on {lineage[-1].examples:,} examples, in Preference Studio.{strength}\n",
        f"{history}## Held-out results\n\n{_render_results(run.report(), card.steps)}\n",
        f"## Use\n\n{usage}",
        "## Settings\n\n| Setting | Value |\n|---|---|",
        *(f"| {key} | {_escape(value)} |" for key, value in settings.items() if value not in (None, [], {})),
        f"\nMade with {', '.join(f'{name} {number}' for name, number in metadata.versions.items())}.\n",
    ]
    return "\n".join(lines)


def _write_provenance(run: RunFolder, folder: Path, steps: int) -> None:
    _write_if_changed(folder / "training_config.yaml", dump_yaml(shareable_settings(run, run.config())).encode())
    lineage = [ancestor.to_dict() for ancestor in shareable_lineage(run, steps)]
    _write_if_changed(folder / LINEAGE_FILE, json.dumps(lineage, indent=1).encode())


def _write_if_changed(path: Path, content: bytes) -> None:
    """Leaves an unchanged file alone, since the disk may be full."""
    if not path.is_file() or path.read_bytes() != content:
        with atomic_write(path) as file:
            file.write(content)


def _render_lineage(lineage: list[AncestorRun]) -> str:
    origin = next(run.model for run in lineage if run.model)
    lines = [f"From {_escape(origin)}, each of these runs went on from the one before:\n"]
    for number, run in enumerate(lineage, 1):
        if run.steps is None:
            training = "weights from elsewhere"
        else:
            training = f"{run.objective} for {run.steps:,} steps on {run.examples:,} examples"
        lines.append(f"{number}. {_escape(run.name)}: {training}")
    return "\n".join(lines)


def _render_results(report: Report | None, steps: int) -> str:
    if report is None or report.step > steps:  # A resumed run may have gone on, and failed before it saved.
        return "These weights were not evaluated on held-out data."
    caveat = "" if report.step == steps else f" Measured at step {report.step}, before the run was stopped."
    paragraphs = [
        _escape(summary_text(without_rule_names(report), with_rubric=False)) + caveat,
        *map(_escape, report.cautions),
    ]
    if judge := model_judge(report):
        paragraphs.append(f"The judge is {_escape(judge.judge)}.")
    rows = [f"| {' | '.join(map(_escape, row))} |" for row in metric_rows(report)]
    return "\n\n".join([*paragraphs, "\n".join(["| Measure | Result | Meaning |", "|---|---|---|", *rows])])


def _render_gguf_usage(folder: Path) -> str:
    if not ((result := load_verification(folder)) and (gguf := result.gguf)):
        return ""
    commands = (f"With {program}, in this folder:\n\n```sh\n{line}\n```\n" for program, line in gguf.commands().items())
    remarks = (f"- {_escape(remark)}\n" for remark in [*gguf.remarks, *gguf.ollama_differences])
    return "\n".join([*commands, "".join(remarks)])


def _render_snippet(run: RunFolder, card: ModelCard) -> str:
    model, metadata, is_adapter = run.config().model, run.metadata(), card.library == "peft"
    vision, dtype = metadata.model_kind == "vision", _DTYPE_NAMES[metadata.precision]
    tokenizer_class, imports = "AutoProcessor" if vision else "AutoTokenizer", [str(card.auto_class)]
    trust = ", trust_remote_code=True" if model.trust_remote_code else ""
    if is_adapter:
        options = f', dtype="{dtype}"{trust}' + (f", revision={metadata.revision!r}" if metadata.revision else "")
        options += ", num_labels=1" if metadata.model_kind == "reward" else ""
        if quantization := _QUANTIZATION_ARGUMENTS.get(model.quantization):
            imports.append("BitsAndBytesConfig")
            options += f", quantization_config=BitsAndBytesConfig({quantization.format(dtype)})"
        base = public_name(model.name)
        comment = "" if base == model.name else "  # The base model's folder: put its path here."
        load = (
            f"base_name = {base!r}{comment}\nbase = {card.auto_class}.from_pretrained(base_name{options})\n"
            "model = PeftModel.from_pretrained(base, folder)"
        )
        if metadata.model_kind == "reward":
            load += f"\nmodel.config.get_text_config().pad_token_id = {card.pad_token_id}"
    else:
        load = f"model = {card.auto_class}.from_pretrained(folder{trust})"
    return f"""{"from peft import PeftModel" if is_adapter else ""}
from transformers import {", ".join([*imports, tokenizer_class])}

folder = "."  # The folder that holds this file, or its name on the Hub.
{load}
tokenizer = {tokenizer_class}.from_pretrained(folder{trust})

{_SCORING_SNIPPET if metadata.model_kind == "reward" else _generation_snippet(metadata.model_kind, card)}""".lstrip()


def _generation_snippet(kind: ModelKind | None, card: ModelCard) -> str:
    image = '[{"type": "image", "path": "photo.png"}, {"type": "text", "text": "What is this?"}]'
    content, eos_ids = image if kind == "vision" else '"Hello!"', card.eos_token_ids
    start = "0" if kind == "seq2seq" else 'inputs["input_ids"].shape[1]'
    return f"""messages = [{{"role": "user", "content": {content}}}]
inputs = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
).to(model.device)
output = model.generate(**inputs, max_new_tokens=64, do_sample=False, repetition_penalty=1.0, eos_token_id={eos_ids})
print(tokenizer.decode(output[0, {start}:], skip_special_tokens=True))"""


def _escape(value: object) -> str:
    """Returns a user's text as literal Markdown."""
    return re.sub(r"[\\`*\[\]<>|&!#~]", lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))
