"""Prints settings.md from the typed config. Run `make docs`."""

import json
from typing import Literal, get_args, get_origin

from llm_studio.settings.config import SECTIONS, Config
from llm_studio.settings.evaluation import PromptSettings
from llm_studio.settings.objectives import LARGE_MODEL, OBJECTIVES, SMALL_MODEL
from llm_studio.settings.pairs import CandidateSettings, PairSettings
from llm_studio.settings.prompts import PromptSamplingSettings, PromptWritingSettings
from llm_studio.settings.rules import Rule
from llm_studio.settings.search import SearchSettings
from llm_studio.settings.section import ConfigSection


def render_table(prefix: str, section_class: type[ConfigSection]) -> str:
    rows = []
    for name, field in section_class.model_fields.items():
        if field.description:
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            options = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            rows.append(f"| `{prefix}{name}` | {default} | {field.description}{options} |")
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else "It has no settings."


print(f"""# Settings

The form, the config file and the Python API take the same settings. Only `model.name` and `data.train` are required.
An unknown key is refused. Relative paths start at the config file's folder. A blank box in the form is `null` in a
file, and `lora: null` trains all weights. `make docs` writes this page from `llm_studio/settings/`.

{render_table("", Config)}""")
for section, settings in SECTIONS.items():
    print(f"\n## {section}\n\n{render_table(f'{section}.', settings)}")
print(f"\n## rules\n\nA list of [rules](rules.md), each with a name and one check.\n\n{render_table('', Rule)}")
print("\n## objective\n\n`objective.name` chooses one; the default is `dpo`.")
for key, objective in OBJECTIVES.items():
    small, large = (objective.default_learning_rate(lora=True, parameters=size) for size in (SMALL_MODEL, LARGE_MODEL))
    rule = f"Default [learning rate](objectives.md#learning-rates): {small:g} to {large:g}."
    print(f"\n### {key}\n\n{objective.advice} {rule}\n\n{render_table('objective.', objective)}")
print(f"""
## search

Only for a [search](search.md).

{render_table("search.", SearchSettings)}

## In an evaluation

An [evaluation](evaluating.md) takes `generation`, `judge` and `rules` whole; the `data` settings from
`columns` to `threshold`; `hardware.device` and `hardware.precision`; `model.quantization` and
`model.trust_remote_code`, for a model that is not a run; and these.

{render_table("evaluation.", PromptSettings)}

## Making pairs

[Making pairs](pairs.md) takes the same `judge`, `rules`, `data`, `hardware` and `model` settings as an evaluation,
and these.

{render_table("pairs.", PairSettings)}

{render_table("generation.", CandidateSettings)}

## Writing prompts

[Writing prompts](growing.md#more-prompts) takes the same `data`, `hardware` and `model` settings, and these.

{render_table("prompts.", PromptWritingSettings)}

{render_table("generation.", PromptSamplingSettings)}""")
