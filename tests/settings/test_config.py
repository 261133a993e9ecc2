import subprocess
import sys
from pathlib import Path

import pytest

from llm_studio import InputError
from llm_studio.models.hardware import Gpu, Machine, parse_visible_devices
from llm_studio.settings.config import SECTIONS, with_overrides
from llm_studio.settings.loading import load_config
from llm_studio.settings.objectives import OBJECTIVES
from llm_studio.settings.sweeps import expand_grid
from llm_studio.training.preflight import check_devices, with_learning_rate

LEAST = {"model": {"name": "owner/model"}, "data": {"train": "pairs.csv"}}


def test_a_file_has_relative_paths_and_numbers_as_people_write_them(tmp_path):
    (tmp_path / "local").mkdir()
    (tmp_path / "c.yaml").write_text("model: {name: local}\ndata: {train: pairs.csv}\ntraining: {learning_rate: 2e-4}")
    config = load_config(tmp_path / "c.yaml", ["objective.beta=3e-1", "lora=null"])
    assert (config.model.name, config.data.train) == (str(tmp_path / "local"), str(tmp_path / "pairs.csv"))
    assert (config.learning_rate, config.objective.beta, config.lora) == (2e-4, 0.3, None)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_resolved_config_reads_back_the_same(name, tmp_path):
    config = load_config(LEAST | {"objective": name})
    (tmp_path / "c.yaml").write_text(config.to_yaml())
    assert load_config(tmp_path / "c.yaml").to_yaml() == config.to_yaml()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"training.learnig_rate": 1}, "Did you mean 'learning_rate'"),
        ({"epochs": 1}, "Did you mean 'training.epochs'"),
        ({"objective.name": "dop"}, "Unknown objective 'dop'"),
        ({"objective": {"name": "dpo", "gamma": 1}}, "'objective.gamma' for DPO"),
        ({"objective": {"name": "dpo", "loss": "hinge", "label_smoothing": 0.1}}, "does not apply to the hinge"),
        ({"objective": {"name": "cpo", "loss": "ipo", "label_smoothing": 0.1}}, "does not apply to the ipo"),
        ({"objective.label_smoothing": 0.5}, "less than 0.5"),
        ({"training.learning_rate": "nan"}, "finite"),
        ({"lora": None, "model.quantization": "nf4"}, "Quantized weights cannot be trained"),
        ({"evaluation.keep_best": True, "data.validation_fraction": 0}, "need held-out data"),
        ({"hardware.gpus": [0, 1], "hardware.processes": 3}, "3 different GPUs"),
        ({"model": {}}, "'model.name' is required"),
    ],
)
def test_a_bad_setting_is_named(changes, words):
    with pytest.raises(InputError, match=words):
        load_config(with_overrides(LEAST, changes))


def test_defaults_follow_the_objective():
    cpo, simpo = (load_config(LEAST | {"objective": name}).objective for name in ("cpo", "simpo"))
    assert (cpo.beta, cpo.alpha, simpo.beta, simpo.gamma, simpo.alpha) == (0.1, 1, 2, 1, 0)


def test_every_setting_has_help():
    for kind in [*SECTIONS.values(), *OBJECTIVES.values()]:
        assert all(field.description for name, field in kind.model_fields.items() if name != "name")


def test_the_settings_reference_is_current():
    folder = Path(__file__).parents[2] / "documentation"
    made = subprocess.run([sys.executable, folder / "settings.py"], capture_output=True, text=True, check=True).stdout
    assert made == (folder / "settings.md").read_text(), "run `make docs`"


def test_a_sweep_gives_each_objective_only_its_own_settings():
    runs = expand_grid(LEAST, {"objective.name": ["dpo", "sft"], "objective.beta": [0.1, 0.2]})
    assert [label for _, label in runs] == ["DPO, beta 0.1", "DPO, beta 0.2", "SFT"]
    with pytest.raises(InputError, match="36 runs, and the limit is 32"):
        expand_grid(LEAST, {"training.seed": range(6), "lora.rank": range(1, 7)})


@pytest.mark.parametrize(
    ("selection", "places"), [(None, [0, 1, 2]), ("", []), ("2,0", [2, 0]), ("GPU-b", [1]), ("1,7,0", [1]), ("-1", [])]
)
def test_visible_devices_are_read_as_cuda_reads_them(selection, places):
    assert parse_visible_devices(["GPU-aa", "GPU-bb", "GPU-cc"], selection) == places


def test_too_few_gpus_are_refused():
    with pytest.raises(InputError, match="has 1 GPU"):
        check_devices(
            load_config(LEAST, ["hardware.processes=2"]), Machine.local([Gpu(0, "GPU-a", "card", 12 * 2**30)])
        )


@pytest.mark.parametrize(
    ("objective", "rates"),
    [("dpo", [2e-4, 1.2e-4, 2e-5]), ("simpo", [2e-4, 1e-4, 1e-5]), ("cpo", [5e-4, 3.5e-4, 1e-4])],
)
def test_a_blank_learning_rate_falls_with_the_models_size_and_a_given_one_stands(objective, rates):
    config = load_config(LEAST | {"objective": objective})
    assert [with_learning_rate(config, size).learning_rate for size in (135e6, 362e6, 70e9)] == rates
    assert with_learning_rate(load_config(config, ["training.learning_rate=0.003"]), 70e9).learning_rate == 0.003


def test_thinking_is_on_or_off_although_yaml_reads_those_as_booleans():
    assert [load_config(LEAST, [f"model.thinking={each}"]).model.thinking for each in ("on", "off")] == ["on", "off"]


def test_aliases_that_stand_for_millions_of_values_are_refused_and_ordinary_ones_work(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]" for n in range(9)]
    for text, words in {"\n".join(levels): "10,000 values", "a: &a [*a]": "itself", "[" * 5000: "too deeply"}.items():
        (tmp_path / "c.yaml").write_text(text)
        with pytest.raises(InputError, match=words):
            load_config(tmp_path / "c.yaml")
    (tmp_path / "c.yaml").write_text("name: &name m\nmodel: {name: *name}\ndata: {train: t}")
    assert load_config(tmp_path / "c.yaml").model.name == "m"
    assert load_config({"model": {"name": "m"}, "data": {"train": "t", "values": {0: "A", True: "b"}}}).data.values == {
        "0": "a",
        "True": "b",
    }
