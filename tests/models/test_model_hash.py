"""A model's identity is its content, wherever and whenever that was written."""

import os
import shutil

import pytest

from llm_studio import InputError
from llm_studio.inference.model_names import has_changed, pin_local_model
from llm_studio.migrations import model_hash as earlier
from llm_studio.models.model_hash import combine_hashes
from llm_studio.models.ref import ModelRef
from tests.support.engine import losses, train


def identity(folder):
    return pin_local_model("model", ModelRef(base=str(folder))).identity


@pytest.fixture
def large(tmp_path):
    """A model with a file that is too large for an earlier release to have hashed whole."""
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    with (folder / "model.safetensors").open("wb") as file:
        file.truncate(2**27)
    return folder


def test_a_copy_is_the_same_model_and_one_changed_byte_is_not(large, tmp_path):
    copy = shutil.copytree(large, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "lineage.json").write_text('[{"name": "Renamed"}]')
    assert identity(copy) == identity(large)
    with (copy / "model.safetensors").open("r+b") as file:
        os.pwrite(file.fileno(), b"x", 2**16 + 5)
    assert identity(copy) != identity(large)


def test_an_earlier_releases_hash_still_holds(large):
    ref = ModelRef(base=str(large))
    stored = combine_hashes(ref, large, earlier._hash_file_sample, skipped=())  # noqa: SLF001
    assert stored != identity(large) and not has_changed(ref, stored)
    (large / "config.json").write_text('{"a": 1}')
    assert has_changed(ref, stored)


def test_a_run_resumes_on_a_copy_of_its_model_and_on_no_other(train_config, tiny, tmp_path):
    run = train(train_config(), tmp_path / "run")
    with pytest.raises(InputError, match=r"model\.name changed"):
        train(train_config(family="qwen3"), run.path, resume=True)
    copy = shutil.copytree(tiny(), tmp_path / "copy", copy_function=shutil.copyfile)
    assert len(losses(train(train_config({"model.name": str(copy)}), run.path, resume=True))) == 3
    shutil.copytree(tiny("qwen3"), copy, dirs_exist_ok=True)
    with pytest.raises(InputError, match="The model has changed"):
        train(train_config({"model.name": str(copy)}), run.path, resume=True)
