import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from llm_studio.encoding.chat_format import ChatFormat
from llm_studio.inference.chat import ChatEngine
from llm_studio.inference.chat_prompts import ChatPrompts
from llm_studio.inference.params import ChatOptions
from llm_studio.inference.reply import truncate_at_stop
from llm_studio.models.loader import ModelLoader
from llm_studio.models.ref import ModelRef
from llm_studio.serving.model_cache import ModelCache
from tests.support import families
from tests.support.engine import train
from tests.support.models import tokenizer
from tests.support.serving import request, serve
from tests.support.tables import assistant, system, user


@given(st.text("ab\n", max_size=12), st.lists(st.text("ab\n", min_size=1, max_size=3), max_size=3))
def test_what_was_streamed_is_never_taken_back(text, stops):
    shown = ""
    for size in range(len(text) + 1):
        now, has_stopped = truncate_at_stop(text[:size], stops, is_final=size == len(text))
        assert now.startswith(shown) and not any(stop in now for stop in stops)
        shown = now
        if has_stopped:
            return
    assert shown == text


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "deepseek_r1_distill", "gemma4_v10"])
def test_a_thought_is_streamed_without_its_half_written_marks(name):
    chat = ChatFormat(families.tokenizer_for(name), "decoder")
    chat.set_template(chat.thinking.template_with(on=True))
    frame = chat.thinking.delimiters
    ids = chat.tokenize_plain(f"{frame.before}Let me see.{frame.between}It is four.").tolist()
    settled = [
        ids[:n]
        for n in range(1, len(ids))
        if not chat.thinking.ends_in_partial_delimiter(chat.tokenizer.decode(ids[:n]))
    ]
    assert len(settled) > 8 and all(
        chat.decode_completion(ids).startswith(chat.decode_completion(each)) for each in settled
    )


def test_models_take_turns_and_one_that_fails_harms_no_other(tiny, trained_home):
    run = trained_home / "experiments/1/adapter"
    refs = [ModelRef(base=tiny()), ModelRef(base=tiny(), adapter=str(run)), ModelRef(base=tiny("mamba"))]
    refs += [ModelRef(base=tiny("gpt2")), refs[1], refs[0]]
    broken = [request(ModelRef(base=tiny(), adapter="/no/such")), request(refs[0], user("é" * 3000))]
    *outputs, unloaded, too_long, after = serve(ModelCache(), *map(request, refs), *broken, request(refs[1]))
    alone = {ref: ChatEngine({"m": ref}).generate("m", [user("Hi")], 8, lambda text: True) for ref in set(refs)}
    assert [each.text for each in outputs] == [alone[ref] for ref in refs] and len(set(alone.values())) == 4
    assert (unloaded.error_type, too_long.error_type, after.text) == ("internal", "too_long", alone[refs[1]])


def test_weights_that_were_saved_again_are_loaded_again(config, trained_home, tiny, tmp_path):
    folder, models = shutil.copytree(trained_home / "experiments/1/adapter", tmp_path / "adapter"), ModelCache()
    ref = ModelRef(base=tiny(), adapter=str(folder))
    (before,) = serve(models, request(ref, saved_at=1))
    later = train(
        config({"objective": "sft", "training.learning_rate": 0.1, "data.validation_fraction": 0}), tmp_path / "r"
    )
    shutil.copytree(later.weights_folder(), folder, dirs_exist_ok=True)
    old, new = serve(models, request(ref, saved_at=1), request(ref, saved_at=2))
    assert before.text == old.text != new.text


def test_a_system_text_counts_where_the_template_has_no_role_for_it(tiny, tmp_path):
    (template := tmp_path / "t.jinja").write_text(
        "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    )
    ref = ModelRef(base=tiny(), chat_template=str(template))
    without, with_one = serve(ModelCache(), request(ref), request(ref, system("Be brief."), user("Hi")))
    assert with_one.prompt_tokens > without.prompt_tokens


def test_a_stop_that_ends_in_a_space_counts_at_once(tiny, monkeypatch):
    ids = tokenizer()("So\nLook: more", add_special_tokens=False)["input_ids"]
    monkeypatch.setattr(
        "llm_studio.inference.continuous_batching.sample",
        lambda _, batch, __: [ids[len(seq.output_ids)] for seq in batch],
    )
    (output,) = serve(ModelCache(), request(ModelRef(base=tiny())).with_changes(stop=["\n"]))
    assert (output.text, output.finish_reason, output.completion_tokens) == (
        "So",
        "stop",
        len(tokenizer().tokenize("So\n")),
    )


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_penalties_are_openais_and_change_only_their_own_request(tiny, family):
    model, plain = AutoModelForCausalLM.from_pretrained(tiny(family)), request(ModelRef(base=tiny(family)))
    ids = tokenizer().apply_chat_template([user("Hi")], add_generation_prompt=True)["input_ids"]

    def by_the_formula(frequency, presence):
        written = []
        for _ in range(8):
            logits = model(torch.tensor([ids + written])).logits[0, -1]
            counts = torch.bincount(torch.tensor(written, dtype=torch.long), minlength=len(logits))
            written.append(int((logits - frequency * counts - presence * (counts > 0)).argmax()))
        return tokenizer().decode(written).strip()

    cases = [(0, 0), (-0.1, 0), (0, -2), (-2, 2), (2, 2)]
    options = [ChatOptions(frequency_penalty=frequency, presence_penalty=presence) for frequency, presence in cases]
    plain = plain.with_changes(model=plain.model.with_changes(precision="fp32"))
    texts = [output.text for output in serve(ModelCache(), *(plain.with_changes(options=each) for each in options))]
    assert texts == [by_the_formula(*case) for case in cases] and len(set(texts)) > 1


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5", "gemma3", "mistral3", "llama3", "gpt_oss"])
def test_a_begun_answer_and_a_late_system_note_are_in_the_prompt(checkpoint, name):
    prompts = ChatPrompts(ModelLoader.from_ref(ModelRef(base=checkpoint(name))))

    def render(messages, begun=""):
        ids = prompts.encode(messages, (), begun, truncate_history=False).prompt_ids
        return prompts.encoder.chat.tokenizer.decode(ids)

    earlier = [system("Be kind."), user("Hi"), assistant("Yes?"), user("Tea")]
    assert render(earlier, "Boil the").startswith(render(earlier)) and render(earlier, "Boil the").endswith("Boil the")
    for noted in ([*earlier, system("Be brief.")], [*earlier[:3], system("Be brief."), earlier[3]]):
        text = render(noted)
        places = [text.index(turn["content"]) for turn in noted]
        assert places == sorted(places)
