"""Every chat template that trl ships, through the encoder alone."""

import functools
import re

import pytest

from llm_studio import InputError
from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.encoding.encoder import ExampleEncoder
from llm_studio.encoding.template_patches import patch_chat_template
from llm_studio.encoding.truncation import LengthLimits
from llm_studio.models.ref import ModelRef
from llm_studio.settings.config import LengthSettings
from tests.support import families, models
from tests.support.tables import assistant, read, system, user

NAMES = sorted(path.stem for path in families.TEMPLATES.glob("*.jinja") if "_training" not in path.stem)
ONE, SEVERAL = [user("Why tea?")], [user("Hello"), assistant("Hi there"), user("Why tea?")]
PLAIN = {"chosen": "It is good", "rejected": "No idea"}
IN_TAGS = {"chosen": "<think>\nLet me see\n</think>\n\nIt is good", "rejected": "<think>Hm</think>No idea"}
IN_FIELDS = {
    "chosen": [assistant("It is good") | {"reasoning_content": "Let me see"}],
    "rejected": [assistant("No idea") | {"thinking": "Hm"}],
}
# Where a turn ends with two markers, or with none of its own, the generation config tells which one stops the model.
STOPS = {"cohere": "<|END_OF_TURN_TOKEN|>", "inkling": "<|content_model_end_sampling|>", "glm": "<|user|>"}
ENDS = STOPS | {
    "deepseek": "<｜end▁of▁sentence｜>",
    **dict.fromkeys(("diffusion_gemma", "gemma4"), "<turn|>"),
    "gemma": "<end_of_turn>",
    "gptoss": "<|return|>",
    **dict.fromkeys(("idefics", "smolvlm"), "<end_of_utterance>"),
    "laguna": "</assistant>",
    **dict.fromkeys(("lfm2", "nemotron", "qwen", "smollm"), "<|im_end|>"),
    "llama3": "<|eot_id|>",
    **dict.fromkeys(("llava", "mistral", "olmo3"), "</s>"),
    "muse": "<|eot|>",
    **dict.fromkeys(("phi3", "phi4_mini"), "<|end|>"),
    "phi4": "<|im_end|>",
}
tokenizer_for = functools.cache(families.tokenizer_for)


def for_family(table, name):
    return next((value for start, value in table.items() if name.startswith(start)), None)


class TemplateCase:
    def __init__(self, name, rows, max_length=4096, truncation="keep_end", **settings):
        self.tokenizer, self.examples = tokenizer_for(name), read(rows).examples
        self.tokenizer.chat_template = families.template(name)
        stop = for_family(STOPS, name)
        self.chat = ChatFormat(self.tokenizer, "decoder", [self.tokenizer.convert_tokens_to_ids(stop)] if stop else [])
        patch_chat_template(self.chat, ModelRef(base=name, **settings), self.examples)
        limits = LengthSettings(max_length=max_length, truncation=truncation)
        self.encoded, findings = ExampleEncoder(self.chat, LengthLimits.from_settings(limits)).encode(self.examples)
        self.findings = {finding.kind: finding.rows for finding in findings}
        self.sides = self.encoded[0].sides
        self.prompt = self.tokenizer.decode(self.sides[0].prompt_ids)
        self.answers = [self.tokenizer.decode(side.completion_ids) for side in self.sides]

    def sent(self, **options):
        """What another program sends, with the template that is exported."""
        example = self.examples[0]
        options |= {"tools": list(example.tools) or None, "add_generation_prompt": True}
        return self.tokenizer.apply_chat_template(list(example.prompt), **options)["input_ids"]


@pytest.mark.parametrize("name", NAMES)
def test_training_starts_with_what_inference_sends_and_ends_with_what_stops_it(name):
    for prompt, answers in (
        *((turns, PLAIN) for turns in (ONE, SEVERAL, [system("Be brief"), *ONE], [system("Be brief"), *SEVERAL])),
        *((turns, reasoned) for turns in (ONE, SEVERAL) for reasoned in (IN_TAGS, IN_FIELDS)),
    ):
        case = TemplateCase(name, [{"prompt": prompt, **answers}])
        is_lost = answers is not PLAIN and name in ("gemma4_v2", "gemma4_v6")  # These have no way to write reasoning.
        assert case.findings == ({"reasoning_lost": (1,)} if is_lost else {})
        assert all(turn["content"] in case.prompt for turn in prompt)
        for side in case.sides:
            assert side.prompt_ids.tolist() == case.sent()
            assert [token in case.chat.eos_token_ids for token in side.completion_ids].index(True) == len(
                side.completion_ids
            ) - 1
        assert case.answers[0].endswith(for_family(ENDS, name))
        shown = "It is good" if answers is PLAIN or is_lost else IN_TAGS["chosen"]
        assert case.chat.decode_completion(case.sides[0].completion_ids[:-1].tolist()) == shown
        if answers is PLAIN and case.chat.thinking.can_turn_off:
            assert case.answers[0].lstrip().startswith("It is good")


@pytest.mark.parametrize("name", NAMES)
def test_truncation_removes_content_and_keeps_the_templates_tokens(name):
    def row(size):
        return [{"prompt": [system("First " + "tea " * size), user("maps " * size + "last")], **PLAIN}]

    def template_text(text):
        return re.sub(r"First|last|[tea mps]", "", text)

    short = TemplateCase(name, row(1))
    for truncation, kept in (("keep_end", "last"), ("keep_start", "First")):
        case = TemplateCase(name, row(300), limit := len(short.sides[0]) + 80, truncation)
        assert list(case.findings) == ["cut"] and kept in case.prompt and len(case.sides[0]) <= limit
        assert template_text(case.prompt) == template_text(short.prompt)
        assert case.chat.special_token_pattern.findall(case.prompt) == short.chat.special_token_pattern.findall(
            short.prompt
        )


@pytest.mark.parametrize(
    ("name", "off", "on", "reasoned"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n", "assistant\n", "<think>\nLet me see\n</think>\n\n"),
        ("qwen3_5_think", "<think>\n\n</think>\n\n", "assistant\n<think>\n", "Let me see\n</think>\n\n"),
        ("qwen3_5_nothink", "<think>\n\n</think>\n\n", "assistant\n<think>\n", "Let me see\n</think>\n\n"),
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n", "｜><think>\n", "Let me see\n</think>\n\n"),
        ("glm4moe", "/nothink<|assistant|>\n<think></think>", "?<|assistant|>", "\n<think>Let me see</think>\n"),
        ("glm5_3", "<|assistant|><think></think>", "<|assistant|><think>", "Let me see</think>"),
        ("gemma4_v7", "thought\n<channel|>", "<|turn>model\n", "<|channel>thought\nLet me see\n<channel|>"),
    ],
)
def test_thinking_follows_the_data_or_the_setting_and_a_caller_can_still_switch_it(name, off, on, reasoned):
    plain = TemplateCase(name, [{"prompt": ONE, **PLAIN}])
    assert plain.prompt.endswith(off) and plain.tokenizer.decode(plain.sent(enable_thinking=True)).endswith(on)
    thought = TemplateCase(name, [{"prompt": ONE, **IN_TAGS}])
    assert thought.prompt.endswith(on) and thought.answers[0].startswith(f"{reasoned}It is good")
    forced_off = TemplateCase(name, [{"prompt": ONE, **IN_TAGS}], thinking="off")
    assert (forced_off.prompt, forced_off.answers) == (plain.prompt, plain.answers)
    assert forced_off.findings == {"reasoning_lost": (1,)}
    forced_on = TemplateCase(name, [{"prompt": ONE, **PLAIN}], thinking="on")
    assert (forced_on.prompt, forced_on.findings) == (thought.prompt, {"no_reasoning": (1,)})


def test_mixed_data_goes_with_most_of_it_and_the_audit_names_the_rest():
    def rows(*answers):
        return [{"prompt": f"Question {n}", **answer} for n, answer in enumerate(answers)]

    assert TemplateCase("qwen3", rows(PLAIN, IN_TAGS, PLAIN)).findings == {"reasoning_lost": (2,)}
    assert TemplateCase("qwen3", rows(PLAIN, IN_TAGS, IN_TAGS)).findings == {"no_reasoning": (1,)}


def test_a_model_that_knows_no_thinking_refuses_it_unless_the_data_teaches_it():
    with pytest.raises(InputError, match="knows no thinking"):
        TemplateCase("llama3", [{"prompt": ONE, **PLAIN}], thinking="on")
    with pytest.raises(InputError, match="cannot write an answer's reasoning"):
        TemplateCase("gemma4_v2", [{"prompt": ONE, **IN_TAGS}], thinking="on")
    assert (
        TemplateCase("llama3", [{"prompt": ONE, **IN_TAGS}], thinking="on").answers[1]
        == "<think>Hm</think>No idea<|eot_id|>"
    )
    assert TemplateCase("llama3", [{"prompt": ONE, **IN_TAGS}], thinking="off").answers[1] == "No idea<|eot_id|>"


def test_text_that_a_template_strips_from_an_answer_is_reported():
    row = {"prompt": ONE, **PLAIN, "chosen": "Close it with </think> at the end"}
    assert TemplateCase("deepseek_r1_distill", [row]).findings == {"text_dropped": (1,)}


@pytest.mark.parametrize(
    ("name", "end"), [("glm4moe", "</tool_call><|observation|>"), ("gptoss", "<|call|>"), ("qwen3", "<|im_end|>")]
)
def test_a_tool_call_ends_with_what_comes_before_its_result(name, end):
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "add", "arguments": {"a": 1}}]}
    tool = {"name": "add", "description": "Adds", "parameters": {"type": "object", "properties": {}}}
    case = TemplateCase(name, [{"prompt": ONE, "chosen": [call], "rejected": [assistant("No")], "tools": [tool]}])
    assert case.findings == {} and case.sides[0].prompt_ids.tolist() == case.sent() and case.answers[0].endswith(end)


def test_another_template_comes_from_a_file_or_by_name(tmp_path):
    rows = [{"prompt": "The plot was", "chosen": "great", "rejected": ", alas, dull"}]
    case = TemplateCase("qwen3", rows, chat_template="continue")
    assert (case.prompt, case.answers) == ("The plot was", [" great</s>", ", alas, dull</s>"])
    assert TemplateCase("qwen3", rows, chat_template="plain").prompt == "User: The plot was\n\nAssistant:"
    (file := tmp_path / "own.jinja").write_text(models.CHATML, "utf-8-sig")
    assert TemplateCase("qwen3", rows, chat_template=str(file)).prompt.startswith("<|start|>user\nThe plot was<|end|>")
    for text, words in (("{% if", "cannot write a conversation"), ("Hello", "leaves the user's text out")):
        file.write_text(text)
        with pytest.raises(InputError, match=words):
            TemplateCase("qwen3", rows, chat_template=str(file))
