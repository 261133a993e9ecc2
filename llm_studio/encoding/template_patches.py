"""Patches to a model's chat template, made only where the settings or the data need them.

Every change goes into the template itself, so other tools render what the studio trained on.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from llm_studio.data.examples import Example, Message
from llm_studio.data.reasoning import split_reasoning
from llm_studio.encoding import sentinels
from llm_studio.encoding.chat_format import ChatFormat, Tools
from llm_studio.errors import InputError
from llm_studio.models.ref import ModelRef, public_name
from llm_studio.settings.config import BUILT_IN_TEMPLATES, CHAT_TEMPLATE_HINT


def patch_chat_template(
    chat: ChatFormat, ref: ModelRef, examples: Sequence[Example], *, is_multimodal: bool = False
) -> None:
    if hasattr(getattr(chat.processor, "image_processor", None), "do_image_splitting"):
        chat.processor.image_processor.do_image_splitting = ref.split_images
    elif ref.split_images:
        raise InputError("There are no images to split, or this model's processor cannot. Turn model.split_images off.")
    messages = [message for example in examples for context, answer in example.sides for message in (*context, answer)]
    has_calls = any(message["role"] == "tool" or "tool_calls" in message for message in messages)
    has_tools = has_calls or any(example.tools for example in examples)
    chat.set_template(_select_template(chat, ref, has_tools))
    _ensure_plain_text_renders(chat, ref, is_multimodal)
    tool_turns = [sentinels.USER, sentinels.TOOL_CALL, sentinels.TOOL_RESULT]
    folds_tools = has_tools and not _renders(chat, tool_turns, sentinels.TOOLS, "tool call result")
    has_system = folds_tools or any(message["role"] == "system" for message in messages)
    if has_system and not _renders(chat, [sentinels.SYSTEM, sentinels.USER], (), "system"):
        _prepend_patch(chat, "fold_system")
        chat.notes.append("The template has no system role, so a system prompt goes into the first user turn.")
    if folds_tools:
        _prepend_patch(chat, "fold_tools")
        chat.notes.append("The template knows no tools, so their definitions, calls and results are written as text.")
    if chat.kind == "reward":  # It reads answers as they are, and never has to stop.
        return
    _set_thinking_default(chat, ref, examples)
    ends = None if chat.completion_is_separate else chat.end_of_turn
    if ends and (end := ends.after_text.token) not in ends.model_eos_ids:
        chat.notes.append(
            f"Answers end with {chat.tokenizer.decode([end])}, at which the model's own settings do not stop. "
            "The model card's snippet and a merged model do: tell any other program."
        )


def _select_template(chat: ChatFormat, ref: ModelRef, has_tools: bool) -> str:
    if ref.chat_template in BUILT_IN_TEMPLATES:
        return _built_in_template(chat, ref.chat_template)
    if ref.chat_template:
        try:
            return Path(ref.chat_template).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not in UTF-8"
            raise InputError(
                f"The chat template {ref.chat_template} cannot be read: {cause}. {CHAT_TEMPLATE_HINT}"
            ) from None
    original = chat.processor.chat_template
    if isinstance(original, dict):
        original = original.get("tool_use" if has_tools else "default", original.get("default"))
    if not original:
        chat.notes.append("The model has no chat template, so a plain 'User: / Assistant:' one is used.")
    return original or _built_in_template(chat, "plain")


def _ensure_plain_text_renders(chat: ChatFormat, ref: ModelRef, is_multimodal: bool) -> None:
    """Makes a template that was written for a processor work with the tokenizer alone."""
    if not _renders(chat, [sentinels.USER], (), "user"):
        original = chat.processor.chat_template
        _prepend_patch(chat, "text_parts")
        if not _renders(chat, [sentinels.USER], (), "user"):
            chat.set_template(original)
            _refuse_template(chat, ref)
    bos = chat.tokenizer.bos_token
    needs_bos = is_multimodal and chat.kind in ("decoder", "reward") and chat.tokenizer_adds_bos
    if needs_bos and not chat.try_render([sentinels.USER]).startswith(bos):
        chat.set_template("{{- bos_token -}}\n" + chat.processor.chat_template)


def _refuse_template(chat: ChatFormat, ref: ModelRef) -> None:
    try:
        chat.render([sentinels.USER], add_generation_prompt=True)
        cause = "it leaves the user's text out"
    except ValueError as error:
        cause = str(error)[:200]
    raise InputError(
        f"The chat template of {public_name(ref.chat_template or ref.base)} cannot write a conversation: {cause}. "
        f"{CHAT_TEMPLATE_HINT}"
    )


def _set_thinking_default(chat: ChatFormat, ref: ModelRef, examples: Sequence[Example]) -> None:
    thinking = chat.thinking
    answered = [example for example in examples if example.answer["content"] or "tool_calls" in example.answer]
    with_reasoning = sum(any(split_reasoning(answer)[0] for _, answer in example.sides) for example in answered)
    if ref.thinking == "on" and not (thinking.delimiters or thinking.switch or with_reasoning):
        raise InputError(f"The chat template of {ref.base} knows no thinking. Set model.thinking to auto.")
    if ref.thinking == "on" and with_reasoning and thinking.switch and not thinking.delimiters:
        raise InputError(
            f"The chat template of {ref.base} cannot write an answer's reasoning. Set model.thinking to off, "
            "or model.chat_template to one that can."
        )
    if ref.thinking == "auto" and not (answered and (thinking.delimiters or thinking.switch)):
        return
    data_reasons = bool(thinking.delimiters) and 2 * with_reasoning >= len(answered)
    on = data_reasons if ref.thinking == "auto" else ref.thinking == "on"
    was_on = thinking.is_on
    chat.set_template(thinking.template_with(on=on))
    if not (on or thinking.can_turn_off):
        chat.thinking.trains_reasoning = False
        if thinking.delimiters:
            chat.notes.append("The template cannot turn thinking off, so answers teach the model to skip it.")
    elif on != was_on:
        count = f"{with_reasoning:,} of {len(answered):,}"
        because = f", since {count} examples have reasoning" if ref.thinking == "auto" else ""
        chat.notes.append(f"Thinking is {'on' if on else 'off'}{because}, and that is now the template's default.")


def _renders(chat: ChatFormat, messages: list[Message], tools: Tools, names: str) -> bool:
    text = chat.try_render_prompt(*messages, tools=tools)
    return all(sentinels.SENTINEL + name in text for name in names.split())


def _prepend_patch(chat: ChatFormat, name: str) -> None:
    chat.set_template(_read_template(name) + chat.processor.chat_template)


def _built_in_template(chat: ChatFormat, name: str) -> str:
    options = {
        "source_only": chat.completion_is_separate,
        "opens_with_bos": not chat.is_prefix_lm and chat.tokenizer_adds_bos,
        "closes_with_eos": chat.kind == "seq2seq"
        and chat.tokenizer("a")["input_ids"][-1] == chat.tokenizer.eos_token_id,
        "image_mark": str(getattr(chat.processor, "image_token", "")),
    }
    header = "".join(f"{{%- set {key} = {json.dumps(value)} -%}}\n" for key, value in options.items())
    return header + _read_template(name)


def _read_template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.jinja").read_text(encoding="utf-8")
