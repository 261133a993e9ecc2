"""Writes a GGUF export's folder: the file, its Modelfile, its model card and its verification."""

import re
from pathlib import Path

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.errors import RunError
from llm_studio.export.card import ModelCard, write_card
from llm_studio.export.gguf.chat_template import build_chat_template
from llm_studio.export.gguf.llama_cpp import QUANTIZE, SERVER, LlamaCppInstallation, run_converter, run_program
from llm_studio.export.gguf.model_writer import context_length, write_model
from llm_studio.export.gguf.modelfile import MODELFILE, Modelfile
from llm_studio.export.gguf.q8_0 import quantize_to_q8_0
from llm_studio.export.gguf.support import F16, Q8_0, why_converter_needed
from llm_studio.export.gguf.verifier import GgufVerifier
from llm_studio.export.gguf.vocabulary import normalizes_to_nfc
from llm_studio.export.merged import merge_and_save, require_trained_steps
from llm_studio.models.loader import ModelLoader
from llm_studio.models.model_hash import hash_file
from llm_studio.records.job_log import log
from llm_studio.records.lineage import shareable_lineage
from llm_studio.records.run_folder import RunFolder
from llm_studio.records.verification import VERIFICATION_FILE, Verification, describe_verification
from llm_studio.utils.files import default_home, fingerprint
from llm_studio.utils.folders import scratch_folder


def write(run: RunFolder, folder: Path, size: str) -> None:
    """Makes and verifies the 16-bit file first in any case, so that no error can pass for the cost of quantizing."""
    steps, llama = require_trained_steps(run), LlamaCppInstallation.find(default_home())
    loader = ModelLoader.from_ref(run.tuned_model())
    chat = ChatFormat(loader.load_processor(), loader.kind, loader.load_eos_token_ids())
    name = _model_slug(run)
    file = folder / f"{name}-{size}.gguf"
    with scratch_folder(folder) as scratch:
        f16_file = file if size == F16 else scratch / "whole.gguf"
        log.info("Writing the 16-bit file")
        if llama.converter and why_converter_needed(run):
            _save_for_converter(run, loader, chat, scratch / name)
            run_converter(llama.converter, scratch / name, f16_file)
        else:
            write_model(loader, chat, run.metadata().precision, name, f16_file)
        verifier = GgufVerifier(run, loader, chat, llama.find_program(SERVER))
        f16_result = _require_passed(verifier.verify(f16_file, F16), "Use the adapter or the merged model instead.")
        result = f16_result
        if size != F16:
            log.info("Quantizing to %s", size)
            if size == Q8_0:
                quantize_to_q8_0(f16_file, file)
            else:
                run_program(QUANTIZE, llama.find_program(QUANTIZE) or QUANTIZE, f16_file, file, size)
            result = _require_passed(verifier.verify(file, size), "Choose a larger size.")
    assert result.gguf and f16_result.gguf
    modelfile, config = Modelfile(chat, run.metadata().system_text), run.config()
    max_length = (config.data.max_length or run.metadata().longest_example) + config.generation.max_tokens
    check = result.gguf.with_changes(
        name=name,
        file=file.name,
        weights_hash=fingerprint(sorted(map(hash_file, run.require_weights().glob("*.safetensors")))),
        system_text=modelfile.system_text,
        difference_in_16_bits=f16_result.score_difference,
        effect_of_training=f16_result.gguf.effect_of_training,
        remarks=[*result.gguf.remarks, *_list_remarks(run, loader, chat)],
        ollama_differences=list(modelfile.differences()),
    )
    (folder / MODELFILE).write_text(modelfile.render(file.name, config.generation, max_length), "utf-8")
    result.with_changes(gguf=check).write(folder / VERIFICATION_FILE)
    write_card(run, folder, ModelCard(library="gguf", steps=steps))


def _model_slug(run: RunFolder) -> str:
    """Returns a name for the model that a shell, Ollama and any file system take as it is."""
    words = re.findall(r"[a-z0-9]+", shareable_lineage(run, None)[-1].name.lower())
    return "-".join(words)[:60].rstrip("-") or "tuned"


def _save_for_converter(run: RunFolder, loader: ModelLoader, chat: ChatFormat, folder: Path) -> None:
    folder.mkdir()
    merge_and_save(run, loader, folder)
    (folder / "README.md").unlink()  # The converter would copy from its header.
    (folder / "chat_template.jinja").write_text(build_chat_template(chat), "utf-8")


def _require_passed(result: Verification, remedy: str) -> Verification:
    if not result.passed:
        raise RunError(f"{describe_verification(result)} {remedy}")
    return result


def _list_remarks(run: RunFolder, loader: ModelLoader, chat: ChatFormat) -> list[str]:
    config, remarks = loader.config.get_text_config(), []
    if loader.is_multimodal:
        remarks.append("The file holds the language model alone, so it reads no images.")
    if not why_converter_needed(run) and (length := context_length(config)) < config.max_position_embeddings:
        remarks.append(f"llama.cpp lacks this model's sliding window, so the file's context is {length:,} tokens.")
    if chat.thinking.switch and not chat.thinking.is_on:
        remarks.append("The run was trained with thinking off, and the file's template keeps it off.")
    if normalizes_to_nfc(chat):
        remarks.append("An accent that is typed apart from its letter gives other tokens in llama.cpp.")
    if run.metadata().system_text:
        remarks.append("All training examples had one system prompt. Outside Ollama, send it with each request.")
    return remarks
