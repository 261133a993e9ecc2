import re
from copy import deepcopy
from html.parser import HTMLParser

import pytest
from h2o_wave import ui
from hypothesis import given
from hypothesis import strategies as st

from app.card_diff import diff_card
from app.widgets.charts import moving_average
from app.widgets.form_state import FormState
from app.widgets.html import card
from app.widgets.markdown import render_markdown
from app.widgets.setting_labels import link_settings
from app.widgets.settings_form import SettingsForm
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.utils.wording import format_exact, format_rounded

_WORDS, _NAMES = st.sampled_from(["", "a", "b"]), st.sampled_from("ab")
_COMPONENTS = st.recursive(
    st.one_of(st.none(), _WORDS, st.builds(ui.textbox, _NAMES, value=_WORDS), st.builds(ui.button, _NAMES, _WORDS)),
    lambda inner: st.lists(inner.filter(lambda item: item and not isinstance(item, str)), max_size=2).map(ui.inline),
    max_leaves=4,
)
_CARDS = st.lists(_COMPONENTS, max_size=3).map(lambda items: card("top", *items).dump())
_TAGS = "p br strong em s code pre ul ol li blockquote hr h1 h2 h3 h4 h5 h6 table thead tbody tr th td"
_FRAGMENTS = [
    *("**", "*", "`", "```", "\n", "\n\n", "# ", "- ", "1. ", "> ", "|a|b|\n|-|:-|\n", "~~", "word", " ", '"', "&lt;"),
    *(
        "<img src=//x onerror=y>",
        "<script>",
        "![a](//x)",
        "[a](javascript:y)",
        "<http://x>",
        "[a]: //x",
        '" onclick="y',
    ),
]


@given(_CARDS, _CARDS)
def test_the_patches_turn_one_card_into_the_other(old, new):
    result = deepcopy(old)
    for (*parents, last), value in diff_card(old, new):
        parent = result
        for step in parents:
            parent = parent[step]
        parent[last] = value
    assert result == new


def test_only_the_markup_beside_a_box_is_sent_when_it_changes():
    old, new = (card("top", words, ui.textbox("name", value="typed")).dump() for words in ("Step 1", "Step 2"))
    assert list(diff_card(old, new)) == [(("items", 0, "markup", "content"), '<div class="s">Step 2</div>')]


@given(st.lists(st.sampled_from(_FRAGMENTS), max_size=12).map("".join))
def test_a_rendered_answer_holds_no_link_image_or_markup_of_its_own(answer):
    class TagChecker(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag in _TAGS.split()
            for name, value in attributes:
                assert name in ("start", "value") or value.startswith(("language-", "text-align:"))

    TagChecker().feed(render_markdown(f"**a**\n\n{answer}"))


def test_markdown_hides_nothing_that_the_model_generated():
    assert render_markdown("Plain words.\n\nSee [this](http://x) and <b>.") is None
    result = render_markdown("1. **a**\n1. \\(x\\) &amp; [b](http://x)\n\n[c]: http://y")
    assert result.count('<li value="1">') == 2
    assert all(words in result for words in ("\\(x\\) &amp;amp; [b](http://x)", "[c]: http://y"))


def test_smoothing_does_not_shift_a_line_and_evens_out_its_noise():
    noisy = [(step, step + (-1) ** step * 3.0) for step in range(50)]
    assert all(abs(value - step) < 1 for step, value in moving_average(noisy, 0.04)[2:-2])
    assert moving_average(noisy, 0) == noisy and moving_average(noisy[:5], 0.12) == noisy[:5]


@pytest.mark.parametrize(
    ("value", "typed", "written"),
    [(2451.5, "2451.5", "2,450"), (5e-05, "0.00005", "0.00005"), (100.0, "100", "100"), (0.0, "0", "0")],
)
def test_numbers_read_as_people_write_them(value, typed, written):
    assert (format_exact(value), format_rounded(value)) == (typed, written)


def test_what_does_not_apply_is_named_left_out_and_kept():
    given = {"model": {"name": "m"}, "objective": {"name": "cpo", "loss": "ipo", "alpha": 1.0}, "lora": {"rank": 4}}
    form = SettingsForm(state := FormState(), list(OBJECTIVES), given)
    state |= {"objective.name": "dpo", "model.quantization": "full"}
    values, _ = form.to_settings()
    assert values["objective"] == {"name": "dpo"} and values["lora"] is None
    assert form.describe_ignored() == [
        "Loss type ipo does not apply to DPO.",
        "LoRA rank 4 does not apply to full fine-tuning.",
    ]
    form.objectives = ["sft"]
    assert form.describe_ignored()[0] == "DPO cannot learn from this dataset, so it is SFT."
    form.objectives = list(OBJECTIVES)
    state |= {"objective.name": "cpo", "model.quantization": "none"}
    values, _ = form.to_settings()
    assert (values["objective"]["loss"], values["lora"]["rank"], form.describe_ignored()) == ("ipo", "4", [])


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Set judge.label, or set my.file.", "Set [Target label], or set my.file."),
        ("training.epochs (Epochs): should be <b>.", "[Epochs]: should be &lt;b&gt;."),
        ("The setting 'model.name' is required.", "The setting [Model] is required."),
        ("It fits with model.quantization nf4.", "It fits with [QLoRA (4-bit)]."),
        ("Raise pairs.prompts or generation.answers.", "Raise [Max prompts] or [Samples per model]."),
        ("Cannot read data.train.csv or /data.train.", "Cannot read data.train.csv or /data.train."),
        ("Did you mean 'training.epochs'?", "Did you mean &#39;training.epochs&#39;?"),
    ],
)
def test_a_settings_key_in_a_message_becomes_its_label(message, shown):
    assert re.sub(r"<button [^>]*>(.*?)</button>", r"[\1]", link_settings(message)) == shown


def test_a_judge_that_is_turned_off_leaves_its_settings_out():
    judge = {"kind": "endpoint", "url": "http://judge/v1", "model": "critic"}
    form = SettingsForm(state := FormState(), ["dpo"], {"model": {"name": "m"}, "judge": judge})
    state["judge.kind"] = "none"
    assert form.to_settings()[0]["judge"] == {"kind": "none"} and len(form.describe_ignored()) == 2


def open_form(studio, **values):
    state = FormState()
    state |= values
    state.restore(studio.drafts, "form")
    return state


def test_two_tabs_keep_each_others_input(studio):
    first, second = open_form(studio, a="", b=""), open_form(studio, a="", b="")
    for state, entry in ((first, {"a": "1"}), (second, {"b": "2"}), (second, {"b": ""}), (second, {"b": "3"})):
        state |= entry
        state.autosave()
    assert open_form(studio) == {"a": "1", "b": "3"}


def test_autosave_keeps_pinned_fields_and_no_url_with_credentials(studio):
    state = open_form(studio, model="1")
    state.pinned = {"model"}
    state.autosave()
    assert open_form(studio) == {}
    state |= {"url": "https://me:key@host/v1", "other": "https://host/v1?key=k", "lines": "What is http://a.b/?c"}
    state.autosave()
    assert open_form(studio, model="2") == {"model": "1", "lines": "What is http://a.b/?c"}


def test_a_recipe_decides_between_lora_and_all_weights_and_leaves_qlora_where_it_can():
    form = SettingsForm(FormState(), list(OBJECTIVES), {"model": {"name": "m", "quantization": "nf4"}})
    for lora, quantization in (({"rank": 8}, "nf4"), (None, None), ({"rank": 8}, "none")):
        form.load_sections({"lora": lora}, ("lora.",))
        values, _ = form.to_settings()
        assert (values["lora"] is None, values["model"].get("quantization")) == (lora is None, quantization)
