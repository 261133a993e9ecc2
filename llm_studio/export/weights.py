"""Trained weights as a standard folder: a PEFT adapter, or a whole model."""

from pathlib import Path
from typing import Any

import peft

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.export.card import write_card
from llm_studio.export.formats import FORMATS
from llm_studio.export.renaming import rename_keys
from llm_studio.files import write_json
from llm_studio.folders import remove_folder, replacing_folder
from llm_studio.models.pretrained import Pretrained
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import Probe


def save_weights(
    run: RunFolder, source: Pretrained, model: Any, chat: ChatFormat, steps: int, probes: list[Probe]
) -> None:
    """What describes the weights is replaced after them, so a failed save leaves the earlier ones as they were."""
    is_adapter = isinstance(model, peft.PeftModel)
    with replacing_folder(run.path / ("adapter" if is_adapter else "model")) as folder:
        write_model(run, folder, source, model, chat, steps)
        if is_adapter and source.ref.earlier_rules:
            rename_keys(run, folder)
        for name in FORMATS:  # They were made from the weights that are about to be replaced.
            remove_folder(run.subfolder(name))
    write_json(run.probes_file, [probe.plain() for probe in probes])
    run.record(trained_steps=steps)


def write_model(run: RunFolder, folder: Path, source: Pretrained, model: Any, chat: ChatFormat, steps: int) -> None:
    """The weights, with their tokenizer and model card."""
    is_adapter = isinstance(model, peft.PeftModel)
    if is_adapter:
        model.save_pretrained(folder, save_embedding_layers=False)
    else:
        model.generation_config.eos_token_id = chat.end_ids
        model.save_pretrained(folder)
        source.copy_processor(folder)
    chat.processor.save_pretrained(folder)
    write_card(run, folder, source.auto_class, chat.end_ids, steps, is_adapter=is_adapter)
