"""The bundled example dataset: 300 model-written pairs that prefer a warm, useful reply to a dismissive one."""

from pathlib import Path

FILE = Path(__file__).with_name("helpful_replies.csv")
NAME = "Helpful replies (model-written example)"
# DPO learns here to avoid insults that the model never wrote, and its answers hardly change. CPO takes on the style.
RECIPE = {"objective": {"name": "cpo"}}
RULES_NAME = "Helpful replies"
RULES: list[dict[str, object]] = [
    {"name": "No insults", "never_matches": r"(?i)\b(stupid|idiot|lazy|pathetic|toughen up)\b", "required": True},
    {"name": "Short", "max_words": 40},
    {"name": "No stock apology", "never_matches": r"(?i)sorry for (the|any) (confusion|misunderstanding)"},
    {"name": "No lists", "never_matches": r"(?m)^\s*(\d+\.|[-*]) "},
]
