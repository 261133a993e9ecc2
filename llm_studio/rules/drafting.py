"""A first draft of rules from a style guide. A point that is not wholly a plain check becomes a question for an LLM."""

import re
from collections.abc import Iterator
from itertools import pairwise

from llm_studio.errors import InputError
from llm_studio.settings.answers import MAX_GUIDE_LENGTH
from llm_studio.settings.rules import MAX_RULES, Rule, merge_rules
from llm_studio.utils.wording import truncate

_LIST_LEVEL = 7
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


def _points(guide: str) -> Iterator[tuple[str, str]]:
    """Yields each sentence with the headings above it, since under 'Never:' an item means its opposite."""
    headings: dict[int, str] = {}  # By level.
    lines = _unwrap(guide)
    levels = [_heading_level(line, following) for line, following in pairwise([*lines, ""])]
    for line, (level, next_level) in zip(lines, pairwise([*levels, 1]), strict=True):
        text = _BULLET.sub("", line).strip("# ")
        if level:
            headings = {outer: heading for outer, heading in headings.items() if outer < level}
        if level and not 0 < next_level <= level:  # With nothing under it, a heading is a point itself.
            headings[level] = f"{truncate(text.rstrip(':'), 100)}:"
            continue
        for sentence in _SENTENCE.findall(text):
            if re.search(r"\w", sentence):
                yield " ".join(headings.values()), truncate(sentence.strip(), 1000)


def _heading_level(line: str, following: str) -> int:
    """Returns Markdown's level, a lower one for any other line that introduces a list, and 0 for no heading."""
    if line.startswith("#"):
        return min(len(line) - len(line.lstrip("#")), _LIST_LEVEL - 1)
    introduces_list = _BULLET.match(following) and not _BULLET.match(line) and line[-1] not in '.!?。"”'
    return _LIST_LEVEL if line.endswith(":") or introduces_list else 0


def _unwrap(guide: str) -> list[str]:
    """Returns the lines, with each that goes on from a wrapped sentence joined to the one before."""
    lines: list[str] = []
    for line in filter(None, map(str.strip, guide.replace("**", "").splitlines())):
        if lines and line[0].islower() and _UNFINISHED.search(lines[-1]):
            lines[-1] += f" {line}"
        else:
            lines.append(line)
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
