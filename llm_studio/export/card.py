"""The model card and the settings that travel with an export."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from llm_studio.evaluation.measures import measures
from llm_studio.evaluation.sentences import summary_of
from llm_studio.export.formats import FORMATS
from llm_studio.files import replacing
from llm_studio.records.facts import RunFacts
from llm_studio.records.results import Report
from llm_studio.records.run_folder import RunFolder
from llm_studio.settings.config import HUB_PREFIX, Config, flattened

_QUANTIZATION = {
    "nf4": 'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype="{}"',
    "int8": "load_in_8bit=True",
}
_RESULTS, _USE = "## Held-out results\n\n", "\n\n## Use\n"
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def write_card(
    run: RunFolder, folder: Path, auto_class: str, end_ids: list[int], steps: int, *, is_adapter: bool
) -> None:
    config, facts, report = run.config(), run.facts(), run.report()
    settings, objective = _shareable(config), config.objective
    (folder / "training_config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), "utf-8")
    header: dict[str, Any] = {
        "library_name": "peft" if is_adapter else "transformers",
        "tags": [objective.name, "preference-studio"],
    }
    if not Path(config.model.name).is_absolute():
        header["base_model"] = config.model.name
    citation = f" ([arXiv:{objective.paper}](https://arxiv.org/abs/{objective.paper}))" if objective.paper else ""
    lines = [
        f"---\n{yaml.safe_dump(header)}---\n",
        f"# {_text(config.name or f'{Path(config.model.name).name} with {objective.label}')}\n",
        f"{'A LoRA adapter for' if is_adapter else 'Tuned from'} {_text(config.model.name)}, trained with "
        f"{objective.label}{citation} for {steps:,} steps on {facts.used_examples or facts.train_examples:,} examples, "
        "in Preference Studio.\n",
        f"{_RESULTS}{_results(report, steps)}{_USE}",
        f"```python\n{_snippet(config, facts, auto_class, end_ids, is_adapter)}\n```\n",
        "## Settings\n\n| Setting | Value |\n|---|---|",
        *(f"| {key} | {_text(value)} |" for key, value in flattened(settings).items() if value not in (None, [], {})),
        f"\nMade with {', '.join(f'{name} {number}' for name, number in facts.versions.items())}.\n",
    ]
    (folder / "README.md").write_text("\n".join(lines), "utf-8")


def refresh_cards(run: RunFolder) -> None:
    """Put the run's latest conclusion into the cards of its exports."""
    results = _results(run.report(), run.facts().trained_steps or 0)
    for folder in filter(None, [run.weights(), *(each.folder(run) for each in FORMATS.values())]):
        with suppress(FileNotFoundError):
            opening, _, rest = (folder / "README.md").read_text("utf-8").partition(_RESULTS)
            if _USE in rest:  # Otherwise the user has rewritten it.
                with replacing(folder / "README.md") as file:
                    file.write(f"{opening}{_RESULTS}{results}{_USE}{rest.partition(_USE)[2]}".encode())


def _shareable(config: Config) -> dict[str, Any]:
    """The settings, without the folders that the user's data lies in, and without the judge's address and rubric."""
    settings = yaml.safe_load(config.to_yaml())
    del settings["judge"]
    settings["evaluation"]["tasks"] = [Path(task).name for task in config.evaluation.tasks]
    for section, key in (("data", "train"), ("data", "validation"), ("model", "adapter")):
        if (value := settings[section][key]) and not value.startswith(HUB_PREFIX):
            settings[section][key] = Path(value).name
    return settings


def _results(report: Report | None, steps: int) -> str:
    if report is None or report.step > steps:  # A resumed run may have gone on, and failed before it saved.
        return "These weights were not evaluated on held-out data."
    earlier = "" if report.step == steps else f" Measured at step {report.step}, before the run was stopped."
    paragraphs = [_text(summary_of(report)) + earlier, *map(_text, report.cautions)]
    rows = [f"| {' | '.join(map(_text, measure))} |" for measure in measures(report)]
    return "\n\n".join([*paragraphs, "\n".join(["| Measure | Result | Meaning |", "|---|---|---|", *rows])])


def _snippet(config: Config, facts: RunFacts, auto_class: str, end_ids: list[int], is_adapter: bool) -> str:
    vision, dtype = facts.model_kind == "vision", _DTYPES[facts.precision]
    reader, imports = "AutoProcessor" if vision else "AutoTokenizer", [auto_class]
    trust = ", trust_remote_code=True" if config.model.trust_remote_code else ""
    if is_adapter:
        options = f', dtype="{dtype}"{trust}' + (f", revision={facts.revision!r}" if facts.revision else "")
        if quantization := _QUANTIZATION.get(config.model.quantization):
            imports.append("BitsAndBytesConfig")
            options += f", quantization_config=BitsAndBytesConfig({quantization.format(dtype)})"
        load = (
            f"base = {auto_class}.from_pretrained({config.model.name!r}{options})\nmodel = "
            "PeftModel.from_pretrained(base, folder)"
        )
    else:
        load = f"model = {auto_class}.from_pretrained(folder{trust})"
    content = (
        '[{"type": "image", "path": "photo.png"}, {"type": "text", "text": "What is this?"}]' if vision else '"Hello!"'
    )
    start = "0" if facts.model_kind == "seq2seq" else 'inputs["input_ids"].shape[1]'
    return f"""{"from peft import PeftModel" if is_adapter else ""}
from transformers import {", ".join([*imports, reader])}

folder = "."  # The folder that holds this file, or its name on the Hub.
{load}
tokenizer = {reader}.from_pretrained(folder{trust})

messages = [{{"role": "user", "content": {content}}}]
inputs = tokenizer.apply_chat_template(
    messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
).to(model.device)
output = model.generate(**inputs, max_new_tokens=64, do_sample=False, eos_token_id={end_ids})
print(tokenizer.decode(output[0, {start}:], skip_special_tokens=True))""".lstrip()


def _text(value: object) -> str:
    """Users' text as literal Markdown."""
    return re.sub(r"[\\`*\[\]<>|&!#~]", lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))
