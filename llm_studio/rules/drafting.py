"""A first draft of rules from a style guide. A point that is not wholly a plain check becomes a question for an LLM."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from llm_studio.errors import InputError
from llm_studio.settings.answers import MAX_GUIDE_LENGTH
from llm_studio.settings.rules import MAX_RULES, Rule, merge_rules
from llm_studio.utils.wording import truncate

_PROSE, _ITEM, _BULLETS = 7, 8, 9  # The levels of lines, after those of Markdown's headings.
_UNFINISHED = re.compile(r"(?:,|\band|\bor|.{60}\w)$")
_BULLET = re.compile(r"^(?:[-*•–]|\d+[.)])\s+")
_SENTENCE = re.compile(r'(?:"[^"]*"|“[^”]*”|\b(?:e\.g|i\.e|etc|vs)\.|[^.!?。]|[.!?](?=\S))+[.!?。]*')
_QUOTE = re.compile(r'["“]([^"“”]*\w[^"“”]*)["”]')
_ONE_QUOTE = r'["“][^"“”]+["”]'
_QUOTES = rf"(?:the (?:words?|phrases?) )?{_ONE_QUOTE}(?:,?(?: or| nor| and)? {_ONE_QUOTE})*"
_FORBIDS = re.compile(rf"(?:(?:never|do not|don['’]t) (?:say|use|write|include|mention)|avoid) {_QUOTES}", re.I)
_DEMANDS = re.compile(rf"(?:always )?(?:say|include|mention) (?:the (?:word|phrase) )?{_ONE_QUOTE}", re.I)
_PLACES = re.compile(rf"(?:always )?(start|begin|open|end|close|finish)(?: \w+ \w+)? with {_ONE_QUOTE}", re.I)
_LENGTH = re.compile(
    r"(?:always )?(?:keep (?:it|(?:\w+ )?(?:answers?|reply|replies))(?: to)?|use|write|(?:answer|reply) in|stay) "
    r"(under|fewer than|at most|no more than|at least) ([1-9]\d{0,5}) words",
    re.I,
)
_JSON = re.compile(r"(?:always )?(?:answer|reply|respond) (?:only )?(?:in|with) (?:valid )?json(?: only)?", re.I)
_QUALIFIES = re.compile(
    r"\b(?:never|not?|\w+n['’]ts?|avoid|when|if|unless|for|bad|wrong|mistakes?|forbidden|banned|prohibited)\b", re.I
)
_REQUIRED = re.compile(r"\b(?:never|must|always|do not|don['’]t)\b", re.I)


def check_guide(guide: str) -> None:
    if len(guide) > MAX_GUIDE_LENGTH:
        raise InputError(f"The guide has {len(guide):,} characters, and the limit is {MAX_GUIDE_LENGTH:,}. Shorten it.")


def draft_rules(guide: str) -> list[Rule]:
    """Returns a rule for each sentence. One that says never, do not, must or always is required."""
    check_guide(guide)
    rules = merge_rules(
        Rule.model_validate(
            {"name": truncate(name, 90), "required": bool(_REQUIRED.search(f"{heading} {point}")), **check}
        )
        for heading, point in _points(guide)
        for name, check in _checks(point, heading)
    )
    if not 0 < len(rules) <= MAX_RULES:
        raise InputError(f"The guide has {len(rules):,} points. Paste between 1 and {MAX_RULES}.")
    return rules


class _Line(NamedTuple):
    text: str  # Without its bullet or its heading marks.
    level: int  # Lower for a line that others stand under: Markdown's headings, then prose, then bullets by indent.


def _points(guide: str) -> Iterator[tuple[str, str]]:
    """Yields each sentence with the headings above it, since under 'Never:' an item means its opposite."""
    headings: list[_Line] = []
    for line, following in pairwise([*_read_lines(guide), _Line("", 0)]):
        headings = [heading for heading in headings if heading.level < line.level]
        is_sentence = line.level >= _PROSE and line.text.endswith(tuple('.!?。"”'))
        if following.level > line.level and not is_sentence:  # With nothing under it, a heading is a point itself.
            headings.append(line)
            continue
        context = " ".join(f"{truncate(heading.text.rstrip(':'), 100)}:" for heading in headings[-4:])
        sentences = (sentence.strip() for sentence in _SENTENCE.findall(line.text) if re.search(r"\w", sentence))
        yield from ((context, truncate(sentence, 1000)) for sentence in sentences)


def _read_lines(guide: str) -> list[_Line]:
    """Joins wrapped sentences. The lines of prose after one that ends in a colon are its items, up to a blank line."""
    lines: list[_Line] = []
    for before, raw in pairwise(["", *guide.replace("**", "").expandtabs().splitlines()]):
        text, last = raw.strip(), lines[-1] if lines else _Line("", 0)
        if not re.search(r"\w", text):
            continue
        if text[0].islower() and _UNFINISHED.search(last.text):
            lines[-1] = last._replace(text=f"{last.text} {text}")
        elif text.startswith("#"):
            lines.append(_Line(text.strip("# "), min(len(text) - len(text.lstrip("#")), _PROSE - 1)))
        elif _BULLET.match(text):
            lines.append(_Line(_BULLET.sub("", text), _BULLETS + len(raw) - len(raw.lstrip())))
        else:
            is_item = last.text.endswith(":") or (last.level == _ITEM and before.strip())
            lines.append(_Line(text, _ITEM if is_item and not text.endswith(":") else _PROSE))
    return lines


def _checks(point: str, heading: str) -> list[tuple[str, dict[str, object]]]:
    """Returns the name and the check of each rule in a point."""
    text = point.rstrip(".!。")
    question = f"Does the answer keep to this instruction? {heading} {point}".replace("  ", " ")
    if _QUALIFIES.search(heading):
        return [(f"{heading} {text}", {"ask": question})]
    quotes = [quote.strip(" ,.") for quote in _QUOTE.findall(text)]
    if quotes and _FORBIDS.fullmatch(text):
        return [(f"Never say '{quote}'", {"never_contains": quote}) for quote in quotes]
    # Any heading may turn a bare 'Say X' into its opposite, so that is left to the LLM, which reads the heading.
    is_demanded = bool(quotes) and (not heading or text.lower().startswith("always"))
    if is_demanded and _DEMANDS.fullmatch(text):
        return [(text, {"contains": quotes[0]})]
    if is_demanded and (match := _PLACES.fullmatch(text)):
        words, is_start = re.escape(quotes[0]).replace("\\ ", " "), match[1].lower() in ("start", "begin", "open")
        return [(text, {"matches": rf"(?i)^\W*{words}(?!\w)" if is_start else rf"(?i)(?<!\w){words}\W*$"})]
    if match := _LENGTH.fullmatch(text):
        bound, count = match[1].lower(), int(match[2])
        most = max(1, count - 1) if bound in ("under", "fewer than") else count
        return [(text, {"min_words": count} if bound == "at least" else {"max_words": most})]
    if _JSON.fullmatch(text):
        return [(text, {"valid_json": True})]
    return [(text, {"ask": question})]
