"""Settings by their labels. A message names a setting by its key, which a page shows as a link to its input."""

import re

from markupsafe import Markup

from llm_studio.settings.config import Config
from llm_studio.settings.evaluation import EvaluationConfig
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.settings.pairs import PairsConfig
from llm_studio.settings.prompts import PromptsConfig
from llm_studio.settings.search import SearchConfig
from llm_studio.settings.section import section_classes

QUANTIZATION = "model.quantization"
FULL = "full"  # A choice beside the quantizations, which stands for `lora: null`.
METHODS = {"none": "LoRA", "nf4": "QLoRA (4-bit)", "int8": "QLoRA (8-bit)", FULL: "Full fine-tuning"}

_SECTIONS = [
    *(item for root in (SearchConfig, PromptsConfig, PairsConfig) for item in section_classes(root).items()),
    *(item for root in (EvaluationConfig, Config) for item in section_classes(root).items()),
    *(("objective", objective) for objective in OBJECTIVES.values()),
]
LABELS = {
    f"{name}.{key}": field.title
    for name, section in _SECTIONS
    for key, field in section.model_fields.items()
    if field.title
} | {"objective.name": "Objective"}
# A key, with or without quotes. A suggested key is for a config file, and stays a key.
_KEY = re.compile(r"(?<!Did you mean )(?<![\w./'-])(')?(?P<key>[a-z]+\.[a-z_]+)(?(1)'|(?![\w/-]|\.\w))")
_LINK = Markup('<button class="link setting" data-action="setting:{}">{}</button>')


def link_settings(message: str) -> Markup:
    """Escapes a plain message, and puts each setting's label, as a link, in place of its key."""
    if isinstance(message, Markup):
        return message
    parts: list[str] = []
    position = 0
    for match in _KEY.finditer(message):
        if label := LABELS.get(key := match["key"]):
            suffix = f" ({label})"
            if key == QUANTIZATION and message.startswith(" nf4", match.end()):
                label, suffix = METHODS["nf4"], " nf4"
            parts += [message[position : match.start()], _LINK.format(key, label)]
            position = match.end() + (len(suffix) if message.startswith(suffix, match.end()) else 0)
    return Markup().join([*parts, message[position:]])
