import pytest

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.export.gguf.modelfile import Modelfile
from llm_studio.settings.answers import GenerationSettings
from tests.support import gguf_families
from tests.support.gguf_families import GGUF_FAMILIES


def build_modelfile(name, template=None):
    tokenizer = gguf_families.tokenizer(GGUF_FAMILIES[name])
    tokenizer.chat_template = template or tokenizer.chat_template
    return Modelfile(ChatFormat(tokenizer, "decoder", tokenizer.convert_tokens_to_ids(GGUF_FAMILIES[name].stops)))


def test_it_has_the_default_system_text_every_stop_and_none_of_ollamas_own_sampling():
    lines = build_modelfile("smollm").render("m.gguf", GenerationSettings(temperature=0.7), 9000).splitlines()
    assert lines[0] == "FROM ./m.gguf"
    assert lines[-8:] == [
        'SYSTEM """You are a helpful AI assistant named SmolLM, trained by Hugging Face"""',
        'PARAMETER stop "<|im_end|>"',
        'PARAMETER stop "<|endoftext|>"',
        "PARAMETER temperature 0.7",
        "PARAMETER top_p 1",
        "PARAMETER top_k 0",
        "PARAMETER repeat_penalty 1",
        "PARAMETER num_ctx 9000",
    ]


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("mistral", None, []),
        ("mistral_nemo", None, ["no place for a system prompt"]),
        ("llama3", None, ["spaces at a message's ends", "the date", "tools"]),
        ("qwen3", None, ["reasoning out of earlier answers", "tools"]),
        ("smollm", "{% for m in messages %}{{ loop.index }}. {{ m.content }}\n{% endfor %}", ["cannot follow"]),
        ("smollm", "{{ messages[-1].content }}", ["no place for a system prompt", "cannot follow"]),
    ],
)
def test_what_ollama_cannot_express_is_reported(name, template, expected):
    found = list(build_modelfile(name, template).differences())
    assert len(found) == len(expected) and all(
        words in difference for words, difference in zip(expected, found, strict=True)
    )
