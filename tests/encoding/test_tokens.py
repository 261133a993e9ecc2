import functools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import ExampleEncoder
from llm_studio.encoding.loading import load_encoder
from llm_studio.encoding.preview import inspect_examples
from llm_studio.encoding.template_patches import patch_chat_template
from llm_studio.encoding.truncation import LengthLimits
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings
from tests.support import models
from tests.support.tables import assistant, image_bytes, read, system, user

tokenizer = functools.cache(models.tokenizer)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + models.CHATML


class EncodedRow:
    def __init__(self, row, template=models.CHATML, post_processor=None, **limits):
        self.tokenizer, self.examples = (
            tokenizer(template, post_processor),
            read([{"chosen": "yes", "rejected": "no"} | row]).examples,
        )
        self.tokenizer.chat_template = template
        self.encoder = ExampleEncoder(
            ChatFormat(self.tokenizer, "decoder"), LengthLimits.from_settings(LengthSettings(**limits))
        )
        patch_chat_template(self.encoder.chat, ModelRef(base="tiny"), self.examples)
        encoded, findings = self.encoder.encode(self.examples)
        self.sides, self.findings = encoded[0].sides if encoded else (), [finding.kind for finding in findings]
        self.prompts = [self.tokenizer.decode(side.prompt_ids) for side in self.sides]
        self.answers = [self.tokenizer.decode(side.completion_ids) for side in self.sides]


def test_the_completion_mask_covers_only_the_last_answer_and_one_eos_token_that_is_also_the_pad_token():
    case = EncodedRow({"prompt": [user("a"), assistant("b"), user("c")]})
    assert (
        case.prompts
        == ["<|start|>user\na<|end|>\n<|start|>assistant\nb<|end|>\n<|start|>user\nc<|end|>\n<|start|>assistant\n"] * 2
    )
    assert case.answers == ["yes<|end|>", "no<|end|>"]
    record, start = case.sides[0].to_dict(), len(case.sides[0].prompt_ids)
    assert record["labels"] == [-100] * start + record["input_ids"][start:]
    assert record["labels"][-1] == case.tokenizer.pad_token_id


def test_the_real_smollm2_tokenizer_gives_what_inference_sends():
    examples = read([{"prompt": "Hi", "chosen": "Hello!", "rejected": "No."}]).examples
    encoder = load_encoder(ModelRef(base=models.SMOL), LengthSettings(), examples)
    side, real = encoder.encode(examples)[0][0].sides[0], encoder.chat.tokenizer
    assert side.prompt_ids.tolist() == real.apply_chat_template([user("Hi")], add_generation_prompt=True)["input_ids"]
    assert (real.decode(side.completion_ids), real.pad_token) == ("Hello!<|im_end|>", "<|im_end|>")


def test_a_rejected_prompt_goes_to_the_rejected_side_alone():
    assert ["other" in prompt for prompt in EncodedRow({"prompt": "a", "rejected_prompt": "other"}).prompts] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("template", "post_processor", "count"),
    [("<s>" + models.CHATML, "<s> $A", 1), (None, "<s> $A", 1), (None, None, 0)],
)
def test_there_is_one_bos_or_none_also_after_truncation(template, post_processor, count):
    prompt = EncodedRow({"prompt": "word " * 99}, template, post_processor, max_length=32).prompts[0]
    assert prompt.count("<s>") == prompt.startswith("<s>") == count


@pytest.mark.parametrize("template", [None, "{% for m in messages %}{{ m.content }}{% endfor %}"])
def test_both_sides_get_the_same_prompt_tokens_when_the_boundary_merges(template):
    case = EncodedRow({"prompt": "Cost: ", "chosen": "5", "rejected": "$5"}, template)
    assert case.sides[0].prompt_ids.tolist() == case.sides[1].prompt_ids.tolist()
    whole = "Cost: {}<|end|>" if template else "User: Cost: \n\nAssistant: {}<|end|>"
    assert [prompt + answer for prompt, answer in zip(case.prompts, case.answers, strict=True)] == [
        whole.format("5"),
        whole.format("$5"),
    ]


def test_a_template_with_no_system_role_gets_the_text_in_the_first_turn_and_the_audit_says_so():
    case = EncodedRow({"system": "Be kind", "prompt": "a"}, NO_SYSTEM)
    assert case.prompts[0] == "<|start|>user\nBe kind\n\na<|end|>\n<|start|>assistant\n"
    assert (
        case.tokenizer.apply_chat_template([system("Be kind"), user("a")], tokenize=False, add_generation_prompt=True)
        == case.prompts[0]
    )
    assert "first user turn" in inspect_examples(case.encoder, case.examples)["findings"][0]["detail"]


def test_a_template_that_opens_a_thought_is_trained_from_where_inference_leaves_off():
    case = EncodedRow(
        {"prompt": "a", "chosen": "<think>hm</think>yes"}, models.CHATML + "{{ '<think>' if add_generation_prompt }}"
    )
    assert case.prompts == ["<|start|>user\na<|end|>\n<|start|>assistant\n<think>"] * 2
    assert (case.answers, case.findings) == (["hm</think>yes<|end|>", "</think>no<|end|>"], ["no_reasoning"])


def test_where_the_answer_cannot_be_moved_behind_the_prompt_the_audit_says_what_differs():
    template = "{% for m in messages %}{{ m.role }} {{ m.content | length }}: {{ m.content }}<|end|>{% endfor %}"
    case = EncodedRow({"prompt": "a"}, template + "{{ 'assistant says:' if add_generation_prompt }}")
    (finding,) = inspect_examples(case.encoder, case.examples)["findings"]
    assert finding["kind"] == "template_mismatch" and "says:'" in finding["detail"]


@pytest.mark.parametrize("template", [models.CHATML, NO_SYSTEM, None])
def test_tools_are_rendered_even_by_a_template_that_knows_none(template):
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "add", "arguments": {"a": 41}}]}
    case = EncodedRow(
        {
            "prompt": [user("a"), call, {"role": "tool", "content": "sum 42"}],
            "chosen": [call],
            "tools": [{"name": "add", "description": "Adds"}],
        },
        template,
    )
    assert all(part in case.prompts[0] for part in ("Adds", '"a": 41', "sum 42"))
    assert case.answers[0].strip() == '<tool_call>{"name": "add", "arguments": {"a": 41}}</tool_call><|end|>'


def test_a_template_that_knows_tools_is_left_as_it_is():
    template = "{{ tools | tojson }}" + models.CHATML.replace(
        "{{ m.content }}", "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}"
    )
    case = EncodedRow({"prompt": "a", "tools": [{"name": "add"}]}, template)
    assert case.tokenizer.chat_template == template and '"add"' in case.prompts[0]


def test_template_errors_and_special_tokens_are_reported():
    assert EncodedRow(
        {"prompt": "bad"}, "{{ raise_exception('no') if messages[0].content == 'bad' }}" + models.CHATML
    ).findings == ["template_error"]
    assert EncodedRow({"prompt": "a <|end|> b"}).findings == ["special_tokens"]


def test_the_answer_survives_a_long_prompt():
    row = {"prompt": "first " + "word " * 600 + "last"}
    end, start = (EncodedRow(row, max_length=128, truncation=keep) for keep in ("keep_end", "keep_start"))
    assert end.answers == start.answers == ["yes<|end|>", "no<|end|>"]
    assert end.prompts[0].startswith("<|start|>user\n")
    assert end.prompts[0].endswith("last<|end|>\n<|start|>assistant\n") and "first" not in end.prompts[0]
    assert start.prompts[0].startswith("<|start|>user\nfirst") and start.prompts[0].endswith(
        "word<|end|>\n<|start|>assistant\n"
    )


def test_a_long_answer_is_truncated_by_its_own_length_and_gets_no_eos_token():
    case = EncodedRow({"prompt": "a", "rejected": "word " * 400}, max_length=128)
    assert case.prompts[0] == case.prompts[1] == "<|start|>user\na<|end|>\n<|start|>assistant\n"
    assert (case.answers[0], len(case.sides[1]), case.findings) == ("yes<|end|>", 128, ["cut"])
    assert "<|end|>" not in case.answers[1]


def test_old_rounds_go_first_and_the_system_text_stays():
    rounds = [turn for n in range(6) for turn in (user(f"q{n}"), assistant("word " * 10))]
    case = EncodedRow({"prompt": [system("rules"), *rounds, user("last")]}, max_length=90)
    assert case.prompts[0].startswith("<|start|>system\nrules<|end|>\n<|start|>user\nq4<|end|>")
    view = inspect_examples(case.encoder, case.examples)["views"][0]["sides"][0]
    assert [state for state, _ in view] == ["masked", "cut", "masked", "trained"]


def test_sides_that_become_identical_when_truncated_are_skipped():
    case = EncodedRow({"prompt": "a", "chosen": "word " * 50 + "yes", "rejected": "word " * 50 + "no"}, max_length=32)
    assert (case.sides, case.findings) == ((), ["identical_when_cut"])


def test_image_tokens_are_never_truncated(tiny):
    examples = read(
        [
            {"prompt": text, "chosen": "word " * 40, "rejected": "no", "image": image_bytes("red")}
            for text in ("a", "word " * 40)
        ]
    ).examples
    encoded, findings = load_encoder(ModelRef(base=tiny("llava")), LengthSettings(max_length=32), examples).encode(
        examples
    )
    assert [(side.prompt_ids == 3).sum() for example in encoded for side in example.sides] == [4, 4]
    assert {finding.kind: finding.rows for finding in findings} == {"cut": (1,), "too_long": (2,)}


SIZE = st.integers(1, 80)


@given(
    st.lists(SIZE, min_size=1, max_size=4),
    SIZE,
    SIZE,
    st.integers(8, 150),
    st.none() | st.integers(2, 60),
    st.none() | st.integers(3, 60),
    st.booleans(),
)
def test_any_truncation_fits_keeps_one_context_and_leaves_a_prefix_of_each_answer(
    rounds, chosen, rejected, max_length, max_prompt_length, max_answer_length, end
):
    turns = [turn for size in rounds for turn in (user("word " * size), assistant("ok"))][:-1]
    row = {"prompt": turns, "chosen": "a" + " word" * chosen, "rejected": "b" + " word" * rejected}
    case = EncodedRow(
        row,
        max_length=max_length,
        max_prompt_length=max_prompt_length,
        max_answer_length=max_answer_length,
        truncation="keep_end" if end else "keep_start",
    )
    overhead = len(case.tokenizer.apply_chat_template([user("")], add_generation_prompt=True)["input_ids"])
    if min(max_length - 1, max_prompt_length or max_length) <= overhead:
        assert (case.sides, case.findings) == ((), ["too_long"])
        return
    assert case.prompts[0] == case.prompts[1]
    assert re.fullmatch(r"(<\|start\|>(user|assistant)\n[\w ]+<\|end\|>\n)+<\|start\|>assistant\n", case.prompts[0])
    for side, answer, name in zip(case.sides, case.answers, ("chosen", "rejected"), strict=True):
        assert (
            len(side) <= max_length
            and len(side.prompt_ids) <= (max_prompt_length or max_length)
            and len(side.completion_ids) <= (max_answer_length or max_length)
        )
        assert answer and (row[name] + "<|end|>").startswith(answer)


@pytest.mark.parametrize(("thinking", "text"), [("auto", "<think>\nHm\n</think>\n\nyes<|end|>"), ("off", "yes<|end|>")])
def test_an_encoder_decoder_trains_reasoning_or_reports_its_loss(tiny, thinking, text):
    examples = read([{"messages": [user("a"), assistant("yes") | {"reasoning": "Hm"}]}]).examples
    encoder = load_encoder(ModelRef(base=tiny("t5"), thinking=thinking), LengthSettings(), examples)
    (encoded,), findings = encoder.encode(examples)
    assert encoder.chat.tokenizer.decode(encoded.sides[0].completion_ids) == text
    assert [finding.kind for finding in findings] == (["reasoning_lost"] if thinking == "off" else [])
