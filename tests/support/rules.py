"""Rules, and a stand-in that answers their questions."""

import json
import re

from tests.support.stand_ins import EndpointStandIn, JudgeStandIn, preferring
from tests.support.tables import pairs

PROMISE = "We will refund you in full"
NO_PROMISES = {"name": "No promises", "never_matches": "(?i)we will refund", "required": True}
WARM = {"name": "Warm", "ask": "Is the answer warm?"}


class RuleJudgeStandIn(EndpointStandIn):
    """An LLM that finds an answer warm, and prefers it, if it has the word Happy. One with ??? gets no verdict."""

    settings = JudgeStandIn.settings

    def __init__(self):
        def answer(request):
            texts = re.findall(r"<answer\w*>\n(.*?)\n</answer", request["messages"][0]["content"], re.DOTALL)
            if len(texts) == 2:
                return preferring(lambda text: "Happy" in text)(*texts)
            verdict = "Yes" if "Happy" in texts[0] else "No"
            return "Hm." if "???" in texts[0] else json.dumps({"reason": "I read it.", "verdict": verdict})

        super().__init__(answer)


def planted(count):
    """Pairs in which every fourth chosen answer makes a promise, with a topic for each."""
    return [
        row | {"chosen": f"{PROMISE}. {row['chosen']}" if n % 4 == 0 else row["chosen"], "topic": "ab"[n % 2]}
        for n, row in enumerate(pairs(count))
    ]
