"""The audit's checks on a list of examples, and the grouping of row issues into findings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from llm_studio.data.examples import Example, Message, example_kind, message_text
from llm_studio.data.findings import Finding, RowIssue
from llm_studio.data.personal_data import find_personal_data
from llm_studio.data.progress import track_progress
from llm_studio.data.reasoning import REASONING_FIELDS
from llm_studio.data.tools import find_undefined_tools
from llm_studio.records.provenance import BY_MODEL
from llm_studio.utils.files import fingerprint
from llm_studio.utils.wording import comma_list

_LENGTH_BIAS = 0.65  # The share of pairs beyond which length alone is a good guess.
_TEMPLATE_TOKEN = re.compile(
    r"\[/INST\]|<<SYS>>|<(start|end)_of_turn>|<｜(User|Assistant)｜>"
    r"|<\|(im_start|im_end|user|assistant|system|prompter|start_header_id|eot_id|start|message)\|>"
)


def group_issues(issues: Sequence[RowIssue]) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[RowIssue]] = defaultdict(list)
    for issue in issues:
        groups[issue.file, issue.kind].append(issue)
    for (file, kind), group in groups.items():
        rows = tuple(sorted({row for issue in group for row in issue.rows}))
        details = list(dict.fromkeys(issue.detail for issue in group if issue.detail))
        count = len(rows) if kind == "orphan" else len(group)
        yield Finding(kind, count, rows, " ".join(details[:2]), tuple(issue.key for issue in group), file)


def check_examples(examples: Sequence[Example], sides_may_differ: bool) -> Iterator[Finding]:
    """Yields the findings on one file's examples, of which there is at least one. A finding may have a count of 0."""
    yield from _find_repeats(examples)
    yield from _find_imbalances(examples)
    yield _find_model_labelled(examples)
    yield _find_template_tokens(examples)
    yield _find_undefined_tools(examples)
    yield find_personal_data(examples)
    if not sides_may_differ:
        yield Finding.from_examples("different_prompts", (example for example in examples if example.rejected_prompt))


def find_shared_prompts(examples: Sequence[Example], validation: Sequence[Example]) -> Finding:
    prompts = set(map(_prompt_hash, validation))
    return Finding.from_examples("shared_prompts", (e for e in examples if prompts and _prompt_hash(e) in prompts))


def longer_wins(examples: Sequence[Example]) -> float | None:
    """Returns how often the longer answer is the chosen one, among pairs whose lengths differ."""
    longer, shorter = _partition_by_length(examples)
    return len(longer) / (len(longer) + len(shorter)) if longer or shorter else None


def dedup_hash(example: Example) -> str:
    """Returns a hash that is equal for examples that differ only in the spaces around their texts."""
    sides = [[*map(_message_key, context), _message_key(answer)] for context, answer in example.sides]
    weights = [(index, own["weight"]) for index, own in sorted(example.turn_fields.items()) if "weight" in own]
    return fingerprint([sides, example.tools, example.images, example.label, *weights])


def _message_key(message: Message) -> tuple[str, ...]:
    reasoning = (str(message[name]).strip() for name in REASONING_FIELDS if name in message) if len(message) > 2 else ()
    return message["role"], message_text(message).strip(), *reasoning


def _prompt_hash(example: Example) -> int:
    return hash((tuple(map(_message_key, example.prompt)), repr(example.tools), example.images))


def _find_repeats(examples: Sequence[Example]) -> Iterator[Finding]:
    first: dict[str, Example] = {}
    tracked = track_progress(examples, "Looking for repeats", len(examples))
    originals = [first.setdefault(dedup_hash(example), example) for example in tracked]
    if repeats := [pair for pair in zip(examples, originals, strict=True) if pair[0] is not pair[1]]:
        detail = f"Row {repeats[0][0].rows[0]} repeats row {repeats[0][1].rows[0]}."
        yield Finding.from_examples("duplicate", (example for example, _ in repeats), detail)
    if example_kind(examples[0]) in ("pairs", "labelled"):
        prompts = list(map(_prompt_hash, examples))
        counts = Counter(prompts)
        checked = (e for e, prompt in zip(examples, prompts, strict=True) if counts[prompt] > 1 or e.rejected_prompt)
        yield Finding.from_examples("contradictory", (e for e in checked if dedup_hash(e.flipped()) in first))


def _find_template_tokens(examples: Sequence[Example]) -> Finding:
    tokens: dict[str, str] = {}
    for example in examples:
        messages = (example.prompt[0], example.prompt[-1], *(answer for _, answer in example.sides))
        for text in map(message_text, messages):
            if ("<" in text or "[" in text) and (match := _TEMPLATE_TOKEN.search(text)):
                tokens.setdefault(example.key, match[0])
    detail = f"Such as {next(iter(tokens.values()), '')}."
    return Finding.from_examples("template_marks", (example for example in examples if example.key in tokens), detail)


def _find_undefined_tools(examples: Sequence[Example]) -> Finding:
    names = {example.key: undefined for example in examples if (undefined := find_undefined_tools(example))}
    detail = f"Such as {str(next(iter(names.values()), [''])[0])[:60]!r}."
    return Finding.from_examples("undefined_tool", (example for example in examples if example.key in names), detail)


def _find_model_labelled(examples: Sequence[Example]) -> Finding:
    judges = {e.key: e.provenance.judged_by for e in examples if e.provenance and e.provenance.label == BY_MODEL}
    detail = f"The judge was {comma_list(sorted(set(judges.values())))}."
    return Finding.from_examples("model_labelled", (example for example in examples if example.key in judges), detail)


def _partition_by_length(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    gaps = [(e, len(message_text(e.answer)) - len(message_text(e.rejected))) for e in examples if e.rejected]
    return [e for e, gap in gaps if gap > 0], [e for e, gap in gaps if gap < 0]


def _find_imbalances(examples: Sequence[Example]) -> Iterator[Finding]:
    longer, shorter = _partition_by_length(examples)
    share = len(longer) / max(1, len(longer) + len(shorter))
    if len(longer) + len(shorter) >= 10 and max(share, 1 - share) >= _LENGTH_BIAS:
        yield _majority_finding("length_bias", longer, shorter, f"The longer answer wins {share:.0%} of the time.")
    good, bad = ([e for e in examples if e.label is label] for label in (True, False))
    if max(len(good), len(bad)) > 1.5 * min(len(good), len(bad)):
        yield _majority_finding("label_balance", good, bad, f"Good answers: {len(good):,}; bad ones: {len(bad):,}.")


def _majority_finding(kind: str, first: list[Example], second: list[Example], detail: str) -> Finding:
    """Returns a finding on the larger class. Its fix removes a fixed, arbitrary part, unless none would be left."""
    fewer, more = sorted((first, second), key=len)
    surplus = sorted((example.key for example in more), key=fingerprint)[len(fewer) :] if fewer else []
    return replace(Finding.from_examples(kind, more, detail), keys=tuple(surplus))
