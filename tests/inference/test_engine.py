from collections import Counter
from functools import cache
from unittest.mock import patch

import numpy as np
import peft
import pytest
import torch

from llm_studio import RunError
from llm_studio.encoding.loading import build_encoder
from llm_studio.encoding.model_inputs import prompt_inputs
from llm_studio.encoding.tokens import TokenSequence, as_token_ids
from llm_studio.inference import engine as engine_module
from llm_studio.inference.cuda_graphs import max_pages_within, padded_shape
from llm_studio.inference.engine import GenerationEngine
from llm_studio.inference.paged_attention import PagedAttention
from llm_studio.inference.params import SamplingParams
from llm_studio.inference.sampling import sample
from llm_studio.inference.sequence import SequenceState, generation_progress
from llm_studio.models.loader import ModelLoader
from llm_studio.models.ref import ModelRef
from llm_studio.models.trainable_model import unwrap_model
from llm_studio.settings.config import LengthSettings
from tests.support.engine import perturb_weights
from tests.support.graphs import graphs_on_the_cpu

RANDOM = SamplingParams(max_tokens=12, temperature=0.9, top_p=0.9, answers=3)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """So that each sequence has several, which are moved, and the buffers must grow."""
    for module in ("kv_cache", "paged_attention"):
        monkeypatch.setattr(f"llm_studio.inference.{module}.PAGE_SIZE", 4)


@pytest.fixture
def load(tiny):
    def loaded(family="llama", precision="fp32", device="cpu", **lora):
        source = ModelLoader.from_ref(ModelRef(base=tiny(family)))
        model = source.load_base_model(precision, torch.device(device))
        if family not in ("mamba", "mixtral"):
            model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", **lora)).eval()
            perturb_weights(model)
        chat = build_encoder(source, LengthSettings(), []).chat
        chat.eos_token_ids = list(range(4, 384, 12))  # So that a random model's answers end, after uneven lengths.
        return model, chat

    return loaded


@cache
def prompts(count=14):
    """Of uneven lengths, with a common opening."""
    rng = np.random.default_rng(0)
    return [
        TokenSequence(as_token_ids([5, 6, 7, *rng.integers(4, 380, 1 + 5 * n % 17)]), as_token_ids([]))
        for n in range(count)
    ]


def output_ids(engine, batch, params):
    steps = []
    engine.generate(batch, params, lambda sequences: steps.append(sequences) or True)
    return [seq.output_ids for seq in steps[0]]


def alone_through_generate(model, chat, prompt, max_tokens):
    inputs = prompt_inputs([prompt], chat, model)
    output = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False, eos_token_id=chat.eos_token_ids)
    row = output[0, 1 if chat.kind == "seq2seq" else len(prompt) :].tolist()
    return row[:-1] if row[-1] in chat.eos_token_ids else row


WITH_KV_CACHE = ["llama", "qwen3", "mistral", "gemma2", "granite", "mixtral", "gpt2"]


@pytest.mark.parametrize(
    ("family", "lora"), [*((name, {}) for name in [*WITH_KV_CACHE, "hybrid", "t5"]), ("llama", {"use_dora": True})]
)
@pytest.mark.parametrize("rows", [3, 11])
def test_greedy_tokens_are_those_of_generate_on_each_prompt_alone(load, monkeypatch, family, lora, rows):
    monkeypatch.setattr(engine_module, "_MAX_NUM_SEQS", {"cpu": rows})
    engine = GenerationEngine(*(loaded := load(family, **lora)))
    expected = [alone_through_generate(*loaded, prompt, 16) for prompt in prompts()]
    assert (engine.fallback_reason is None) == (family in WITH_KV_CACHE)
    assert output_ids(engine, prompts(), SamplingParams(max_tokens=16)) == expected and any(expected)
    assert family != "llama" or len(set(map(len, expected))) > 4
    assert [alone_through_generate(*loaded, prompts()[0], 16)] == expected[:1]  # The model is left as it was.


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_passes_the_check(load, precision, device):
    engine = GenerationEngine(*load("llama", precision, device))
    assert engine.fallback_reason is None and any(output_ids(engine, prompts(), SamplingParams(max_tokens=4)))


def test_an_answer_depends_on_its_seed_and_on_neither_its_neighbours_nor_the_path(load):
    engine = GenerationEngine(*load())
    together = engine.generate(prompts(), RANDOM)
    assert engine.generate(prompts()[5:7], RANDOM) == together[5:7] and len(set(together[5])) == 3
    assert engine.generate(prompts(), RANDOM.with_changes(seed=1)) != together
    engine.fallback_reason = "the test says so"
    assert engine.generate(prompts(), RANDOM) == together


def test_a_prompt_is_computed_once_and_a_finished_answer_costs_nothing_more(load):
    model, chat = load()
    engine, fed = GenerationEngine(model, chat), []
    unwrap_model(model).get_input_embeddings().register_forward_hook(lambda _, ids, __: fed.append(ids[0].numel()))
    answers = [answer for group in engine.generate(prompts(), RANDOM) for answer in group]
    prefixes = {tuple(prompt.prompt_ids[: end + 1]) for prompt in prompts() for end in range(len(prompt))}
    assert sum(fed) == len(prefixes) + sum(answer.tokens - answer.cut for answer in answers)
    assert {(answer.cut, answer.tokens == 12) for answer in answers} == {(True, True), (False, False)}


@pytest.mark.parametrize("family", ["llama", "hybrid"])
def test_on_step_follows_the_work_and_can_end_it(load, family):
    engine, shares = GenerationEngine(*load(family)), []
    whole = engine.generate(prompts(), RANDOM, lambda sequences: shares.append(generation_progress(sequences)) or True)
    assert shares == sorted(shares) and shares[-1] == 1
    stopped = engine.generate(prompts(), RANDOM, lambda sequences: max(len(seq.output_ids) for seq in sequences) < 2)
    pairs = [pair for groups in zip(stopped, whole, strict=True) for pair in zip(*groups, strict=True)]
    assert max(early.tokens for early, _ in pairs) == 2 and all(early.cut or early == late for early, late in pairs)


def test_answers_keep_within_the_memory_and_are_the_same_when_it_runs_out(load, monkeypatch):
    model, chat = load()
    engine, rows = GenerationEngine(model, chat), []
    expected = engine.generate(prompts(), RANDOM)

    def run_out(_, arguments):
        rows.append(len(arguments[0]))
        if rows[-1] > 5:
            torch.empty(2**58, dtype=torch.uint8)

    unwrap_model(model).model.layers[-1].register_forward_pre_hook(run_out)
    assert engine.generate(prompts(), RANDOM) == expected and max(rows) > 5
    rows.clear()
    page_bytes = 2 * 2 * 2 * 8 * 4 * 4  # Layers, keys and values, heads, width, fp32, tokens.
    monkeypatch.setattr(engine_module, "free_memory", lambda device: 16 * page_bytes / 0.4)  # Each takes 4 to 8 pages.
    assert engine.generate(prompts(), RANDOM) == expected and max(rows) in (3, 4)


def test_one_long_prompt_among_short_ones_adds_only_its_own_memory_and_work(load):
    model, chat = load()
    chat.eos_token_ids, long = [383], TokenSequence(as_token_ids([9] * 400), as_token_ids([]))
    engine, params, costs = GenerationEngine(model, chat), SamplingParams(max_tokens=6), []
    for batch in (prompts(32), [long], [*prompts(32), long]):
        with patch.object(PagedAttention, "__call__", autospec=True, side_effect=PagedAttention.__call__) as attend:
            engine.generate(batch, params)
        keys = [call.args[2] for call in attend.call_args_list]
        costs.append(np.array([sum(each.numel() for each in keys), keys[-1].untyped_storage().nbytes()]))
    work, memory = costs[2] / (costs[0] + costs[1])
    assert work == 1 and memory < 1.5


@pytest.mark.parametrize("family", [name for name in WITH_KV_CACHE if name != "mixtral"])
def test_replayed_graphs_give_the_same_answers_in_a_few_shapes(load, monkeypatch, family):
    monkeypatch.setattr(engine_module, "_MAX_NUM_SEQS", {"cpu": 11})
    expected = GenerationEngine(*(loaded := load(family))).generate(prompts(), RANDOM)
    with graphs_on_the_cpu() as graphs:
        engine, steps = GenerationEngine(*loaded, add_note=pytest.fail), []
        assert engine.generate(prompts(), RANDOM, lambda _: steps.append(1) or True) == expected
    assert engine.uses_cuda_graphs and 1 < len(graphs) < min(14, len(steps) / 3)


@pytest.mark.parametrize("capacity", [16, 17, 511, 512, 513, 1023])
def test_the_padded_pages_stay_within_the_memory(capacity):
    pages = max_pages_within(capacity)
    assert padded_shape(1, pages)[1] <= capacity < padded_shape(1, pages + 1)[1]


def test_a_million_cached_tokens_in_256_rows_take_under_100_shapes():
    assert len({padded_shape(rows, pages) for rows in range(1, 257) for pages in range(rows, 2**14, 7)}) < 100


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda hidden: hidden + 0 * hidden.sum().item(), "synchronizing"),
        (lambda hidden: torch.tensor(hidden.tolist()), "scores differ"),  # A graph would keep the first values.
    ],
)
def test_graphs_are_turned_off_with_a_note_if_they_raise_or_differ(load, fault, reason):
    model, chat = load()
    expected, notes = GenerationEngine(model, chat).generate(prompts(), RANDOM), []
    unwrap_model(model).get_input_embeddings().register_forward_hook(lambda _, __, output: fault(output))
    with graphs_on_the_cpu():
        engine = GenerationEngine(model, chat, notes.append)
        assert engine.generate(prompts(), RANDOM) == expected
    assert not (engine.uses_cuda_graphs or engine.fallback_reason) and len(notes) == 1 and reason in notes[0]


@pytest.mark.parametrize("with_kv_cache", [True, False])
def test_an_answer_is_cut_at_the_models_last_position(load, with_kv_cache):
    model, chat = load("gpt2")
    chat.eos_token_ids = [383]
    engine = GenerationEngine(model, chat)
    engine.fallback_reason = None if with_kv_cache else "the test says so"
    long = TokenSequence(as_token_ids([5] * 1020), as_token_ids([]))
    ((cut,), (short,)) = engine.generate([long, prompts()[0]], SamplingParams(max_tokens=9))
    assert (cut.tokens, cut.cut, short.tokens) == (4, True, 9)


def test_a_generous_limit_costs_no_memory_until_it_is_used(load):
    model, chat = load()
    unwrap_model(model).config.max_position_embeddings = 10**15
    ((answer,),) = GenerationEngine(model, chat).generate(
        prompts()[:1], SamplingParams(max_tokens=10**15, temperature=1)
    )
    assert not answer.cut


def test_a_model_that_mixes_tokens_outside_its_attention_fails_the_check(load):
    model, chat = load()
    embeddings = unwrap_model(model).get_input_embeddings()
    embeddings.register_forward_hook(lambda _, __, output: output + output.cumsum(1))
    assert "scores differ" in GenerationEngine(model, chat).fallback_reason


@pytest.mark.parametrize("top_k", [1, 512])
@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.1, 0.6, 0, 0.3]),
        (1, 0.7, [0, 2 / 3, 0, 1 / 3]),
        (0.5, 1, [1 / 46, 36 / 46, 0, 9 / 46]),
        (0, 1, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_sampled_as_often_as_temperature_and_top_p_say(monkeypatch, top_k, temperature, top_p, expected):
    monkeypatch.setattr("llm_studio.inference.sampling._TOP_K", top_k)
    params = SamplingParams(max_tokens=1, temperature=temperature, top_p=top_p)
    sequences = [SequenceState(prompts()[0], number, 1, params) for number in range(4000)]
    counts = Counter(sample(torch.tensor([0.1, 0.6, 0.0, 0.3]).log().expand(4000, -1), sequences, torch.float32))
    assert [counts[token] / 4000 for token in range(4)] == pytest.approx(expected, abs=0.025)
    assert set(counts) == set(np.flatnonzero(expected))


@pytest.mark.parametrize("params", [SamplingParams(max_tokens=1), RANDOM])
def test_scores_that_are_not_numbers_are_an_error_that_advises_another_precision_only_in_fp16(params):
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        with pytest.raises(RunError, match="not finite") as error:
            sample(torch.tensor([[0.0, torch.nan]]), [SequenceState(prompts()[0], 0, 1, params)], dtype)
        assert ("fp32" in str(error.value)) == (dtype == torch.float16)
