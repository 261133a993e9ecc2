"""The markup of prompts, answers and whole examples."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from llm_studio.data.examples import NO_ANSWER, Example, Message, message_text
from llm_studio.data.reasoning import answer_text
from llm_studio.data.tools import tool_names
from llm_studio.records.provenance import BY_MODEL
from llm_studio.utils.wording import comma_list, pluralize

from .html import MAX_CHARACTERS, MAX_COLLAPSED, columns, details, html, joined, list_item, muted, small, tag, text
from .markdown import render_markdown

_MAX_TURNS = 12


def markdown_text(value: str, *, whole: bool = False) -> Markup:
    """Shows a model's answer, with a switch between Markdown and its source. Training data only ever uses `text`."""
    if len(value) > MAX_CHARACTERS * (MAX_COLLAPSED if whole else 1) or not (markdown := render_markdown(value)):
        return text(value, whole=whole)
    return html(
        '<div class="prose"><button class="link" data-as-written><span>As written</span><span>Formatted</span></button>'
        '<div class="text formatted">{}</div>{}</div>',
        markdown,
        text(value, whole=True),
    )


def answer_box(label: Any, body: Any, tone: str = "") -> Markup:
    return html('<div class="answer {}"><div class="label">{}</div>{}</div>', tone, label, body)


def message_row(speaker: str, body: Any) -> Markup:
    return html('<div class="turn"><span class="label">{}</span><div>{}</div></div>', speaker, body)


def message_list(messages: Sequence[Message], *, whole: bool = False) -> Markup:
    def render(turns: Sequence[Message]) -> Markup:
        return joined(message_row(turn["role"].capitalize(), text(message_text(turn), whole=whole)) for turn in turns)

    if whole or len(messages) <= _MAX_TURNS:
        return render(messages)
    earlier, label = messages[:-_MAX_TURNS], pluralize(len(messages) - _MAX_TURNS, "earlier turn")
    collapsed = details(label, render(earlier)) if len(earlier) <= MAX_COLLAPSED * _MAX_TURNS else muted(f"… {label}")
    return joined([collapsed, render(messages[-_MAX_TURNS:])])


def prompt_view(
    messages: Sequence[Message], tools: Sequence[dict[str, Any]], images: Sequence[str], *, whole: bool = False
) -> Markup:
    """Shows all of a model's input: the tools, the images and the messages."""
    thumbnails = joined(html('<img src="{}" alt="">', image) for image in images[:4] if len(image) < 2**21)
    tools_row = message_row("Tools", comma_list(tool_names(tools))) if tools else ""
    images_row = message_row("Images", thumbnails or muted("Too large to show")) if images else ""
    return joined([tools_row, images_row, message_list(messages, whole=whole)])


def rows_label(rows: Sequence[int]) -> str:
    return f"{'Rows' if len(rows) > 1 else 'Row'} {comma_list(rows, 12)}"


def rows_caption(rows: Sequence[int], caption: str) -> Markup:
    return html('<div class="small">{} &nbsp; {}</div>', muted(rows_label(rows)), caption)


def example_view(example: Example, caption: Any = "", *, whole: bool = False) -> Markup:
    """Shows an example as it will be trained on, with its answers side by side."""
    names = {None: "Chosen" if example.rejected else "Answer", True: "Good", False: "Bad"}
    chosen, rejected, provenance = names[example.label], "Rejected", example.provenance
    if provenance:
        chosen, rejected = f"Chosen: {provenance.chosen_by}", f"Rejected: {provenance.rejected_by}"
        label = joined([provenance.label.capitalize(), provenance.judged_by], ": ")
        caption = html("{} {}", tag(label, "info" if provenance.label == BY_MODEL else "same"), caption)
    tone = "bad" if example.label is False else "good"
    sides = []
    if example.answer != NO_ANSWER:
        sides.append(answer_box(chosen, text(answer_text(example.answer), whole=whole), tone))
    if example.rejected:
        rejected_prompt = (example.rejected_prompt or ())[0 if whole else -1 :]
        own_prompt = small(message_list(rejected_prompt, whole=whole)) if rejected_prompt else ""
        answer = text(answer_text(example.rejected), whole=whole)
        sides.append(answer_box(rejected, joined([own_prompt, answer]), "bad"))
    prompt = prompt_view(example.prompt, example.tools, example.images, whole=whole)
    return list_item(rows_caption(example.rows, caption), prompt, columns(*sides))
