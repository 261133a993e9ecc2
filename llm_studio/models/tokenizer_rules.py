"""Makes a tokenizer split text as the model's own tokenizer.json does.

transformers 5 takes only the vocabulary from that file, and builds the rest from the tokenizer's class. So it drops any
rule that the class lacks, such as SmolLM2's for digits.
"""

from typing import Any

from tokenizers import Tokenizer
from transformers import TokenizersBackend

# They tell one tokenizer's rules from another's.
EDGE_CASE_TEXTS = (
    "I'd say it's 1234567 + 89 = 1,234,656.00, isn't it? DON'T   shout…",
    "Steps:\n\n1. Indent\twith a tab\n  2. or     spaces \r\n\n\n```py\nx=[a_b**2 for a_b in y]  # ok?!\n```",
    'Café, naïve, Straße, Győr; привет; 你好，世界。こんにちは 🙂👍🏽 a\u00a0b <b>&amp;</b> {{ x }} \\n "so"',
)


def restore_rules(tokenizer: Any, file: str) -> None:
    """Gives the tokenizer the rules in `file`. It must have been loaded with `fix_mistral_regex`."""
    if not isinstance(tokenizer, TokenizersBackend):
        return
    backend = tokenizer.backend_tokenizer
    if type(tokenizer) is TokenizersBackend and not getattr(backend, "fix_mistral_regex", False):
        return
    own = Tokenizer.from_file(file)
    backend.model, backend.normalizer, backend.decoder = own.model, own.normalizer, own.decoder
    if not has_corrected_regex(tokenizer):
        backend.pre_tokenizer = own.pre_tokenizer


def has_corrected_regex(tokenizer: Any) -> bool:
    """Returns whether it is Mistral's Tekken, whose tokenizer.json was published with another model's pattern.

    transformers corrects any large tokenizer of a Mistral architecture, also one that is not Tekken.
    """
    was_corrected = getattr(tokenizer.backend_tokenizer, "fix_mistral_regex", False)
    return was_corrected and any(token.startswith("<SPECIAL_") for token in tokenizer.get_added_vocab())


def tokenize_alike(first: Any, second: Any) -> bool:
    """Returns whether two tokenizers have the same BOS and EOS, and split the edge cases alike, also after an EOS."""

    def split(tokenizer: Any) -> list[object]:
        texts = [*EDGE_CASE_TEXTS, f"{first.eos_token or ''}Hello"]
        rule = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
        words = [[word for word, _ in rule.pre_tokenize_str(text)] if rule else [text] for text in texts]
        ids = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        return [words, ids, tokenizer.bos_token, tokenizer.eos_token]

    return split(first) == split(second)
