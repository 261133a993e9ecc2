import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_studio.encoding.tokens import Encoded, Tokens, as_ids
from llm_studio.settings.config import TrainingSettings
from llm_studio.settings.objectives import KTO
from llm_studio.training.plan import EpochPlan
from llm_studio.training.units import make_units


def units(prompts):
    examples = [
        Encoded(str(n), (n,), str(p), (Tokens(as_ids([p]), as_ids([p, n])),), n % 2 == 0) for n, p in enumerate(prompts)
    ]
    return make_units(examples, KTO(), 8, 0)


PROMPTS = st.lists(st.integers(0, 7), min_size=1, max_size=40)


@given(PROMPTS, st.integers(1, 9), st.booleans(), st.integers(0, 50))
def test_an_epoch_has_each_unit_once_and_resuming_needs_only_the_step(prompts, size, grouped, done):
    plan = EpochPlan(units(prompts), TrainingSettings(batch_size=size, epochs=2, group_by_prompt=grouped))
    steps = list(plan.after(0))
    first = [step for _, step in steps[: plan.steps_per_epoch]]
    assert all(first) and sorted(unit.rows[0] for step in first for unit in step) == list(range(len(prompts)))
    assert list(plan.after(done)) == steps[done:]
    if not grouped:
        assert all(len(step) == size for step in first[:-1])


def test_a_prompts_units_share_a_step():
    for _, step in EpochPlan(units([n // 6 for n in range(60)]), TrainingSettings(batch_size=8)).after(0):
        assert len(step) in (6, 12)


@given(PROMPTS)
def test_a_kto_partner_always_answers_another_prompt(prompts):
    for unit in units(prompts):
        assert (
            unit.mismatched is None
            if len(set(prompts)) == 1
            else unit.mismatched.answer[0] != unit.mismatched.prompt[0]
        )


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("linear", [0.5, 1, 1, 2 / 3, 1 / 3]), ("cosine", [0.5, 1, 1, 0.75, 0.25]), ("constant", [0.5, 1, 1, 1, 1])],
)
def test_the_rate_warms_up_and_then_follows_its_schedule(schedule, factors):
    plan = EpochPlan(units([0]), TrainingSettings(max_steps=5, warmup_fraction=0.4, schedule=schedule))
    assert [plan.learning_rate_factor(step) for step in range(1, 6)] == pytest.approx(factors)
