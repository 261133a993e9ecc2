"""Exports that were written with no record of their card, no lineage.json, or only `rope_parameters`."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from llm_studio.errors import InputError
from llm_studio.settings.loading import read_config_values
from llm_studio.utils.files import read_json, write_json_lines

# A card as the releases wrote it. One that the user has edited must not match, or it would be overwritten.
_RELEASED_CARD = re.compile(
    r"---\n(base_model: .*\n)?library_name: (?P<library>\w+)\ntags:\n- \w+\n- preference-studio\n---\n\n# .*\n\n"
    r"(A LoRA adapter for|Tuned from) .* for (?P<steps>[\d,]+) steps on [\d,]+ examples, in Preference Studio\.\n\n"
    r"(## Lineage\n\n(?s:.*?))?## Held-out results\n\n(?s:.*?)\n\n## Use\n\n"
    r"(```python\n(from .*\n)+\nfolder = \"\.\"  # .*\n(base_name = '[^/]*(/[^/]*)?'(  # .*)?\n)?"
    r"(base|model) = (?P<auto_class>\w+)\.from_pretrained\((\w+|'[^']*'|\"[^\"]*\")(, dtype=\"\w+\")?"
    r"(, trust_remote_code=True)?(, revision='[^']*')?(, quantization_config=\w+\([^)]*\))?\)\n"
    r"(model = PeftModel.*folder\)\n)?tokenizer = .*\(folder(, trust_remote_code=True)?\)\n\n"
    r"messages = .*\"(Hello!|What is this\?)\".*\ninputs = .*\n.*\n\)\.to\(model\.device\)\n"
    r"output = .*max_new_tokens=64, .*eos_token_id=(?P<eos_token_ids>\[[\d, ]*\])\)\nprint.*\n```\n\n"
    r"|(With .*, in this folder:\n\n```sh\n.*\n```\n\n)+(- .*\n)*\n)"
    r"## Settings\n\n\| Setting \| Value \|\n\|---\|---\|\n(\| .* \|\n)+\nMade with .*\n"
)


def migrate_cards(cards_file: Path, folders: Iterable[Path]) -> None:
    """Starts a run's record of its model cards from the READMEs in its exports' `folders`, unless it has one."""
    if cards_file.exists():
        return
    entries = []
    for folder in folders:
        with suppress(FileNotFoundError, UnicodeError):
            if card := _RELEASED_CARD.match((folder / "README.md").read_bytes().decode()):
                entry = {"library": card["library"], "steps": int(card["steps"].replace(",", ""))}
                entry |= {"auto_class": card["auto_class"], "eos_token_ids": json.loads(card["eos_token_ids"] or "[]")}
                text = card[0].encode()
                entries.append(entry | {"size": len(text), "sha256": hashlib.sha256(text).hexdigest()})
    if entries:
        with FileLock(cards_file.with_name(".migration.lock")):
            if not cards_file.exists():
                write_json_lines(cards_file, entries)


def with_legacy_rope(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a config.json with `rope_parameters` also under the keys that transformers 4 and Ollama read."""
    if isinstance(config.get("text_config"), dict):
        config = config | {"text_config": with_legacy_rope(config["text_config"])}
    if "rope_theta" in config or not isinstance(by_layer := config.get("rope_parameters"), dict):
        return config
    rope = dict(by_layer.get("full_attention") or by_layer)
    if "rope_theta" not in rope:
        return config
    legacy = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if rope.get("rope_type", "default") != "default":
        legacy["rope_scaling"] = rope
    if sliding := by_layer.get("sliding_attention"):
        legacy["rope_local_base_freq"] = sliding.get("rope_theta")
    return config | legacy


def read_exported_lineage(path: Path) -> list[Any]:
    """Returns the content of a lineage.json. An export without one may be the user's copy, so it is left as it is."""
    if lineage := read_json(path):
        return lineage
    with suppress(InputError):
        return [{"name": read_config_values(path.with_name("training_config.yaml")).get("name") or path.parent.name}]
    return []
