"""Migrations of run and dataset folders, on archives that releases wrote.

runs-format-1 holds standalone runs that were stopped after step 3 of 6, with their paths made relative. `text_only`
and `continued` trained a multimodal model's text-only class, `towers` trained all weights, the vision tower's too,
and `experts` adapted a mixture's experts unasked.
"""

import errno
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from llm_studio import InputError, Studio
from llm_studio.data.dataset_folder import DatasetFolder
from llm_studio.export.archive import refresh_exports
from llm_studio.export.card import refresh_cards
from llm_studio.export.formats import require_verified_export
from llm_studio.judges.votes import VoteStore
from llm_studio.migrations import checkpoints
from llm_studio.migrations.text_only_adapters import has_text_only_keys
from llm_studio.records.lineage import load_lineage
from llm_studio.records.run_folder import RunFolder
from llm_studio.utils import files
from tests.support.engine import chat_with, losses, train
from tests.support.exports import assert_exports_agree
from tests.support.tables import user
from tests.support.workspaces import contents, unpack

QWEN = "Qwen3_5ForConditionalGeneration"


@pytest.fixture
def runs(tmp_path):
    unpack("runs-format-1", tmp_path / "runs")
    return tmp_path / "runs"


@pytest.fixture
def workspace(home):
    unpack("workspace-format-1-queue", home)
    return home


@pytest.fixture
def class_rules(monkeypatch):
    """The stored Qwen has a made-up tokenizer.json. Ignoring it, as its release did, shows what else was converted."""
    monkeypatch.setattr("llm_studio.models.loader.ModelLoader.find_tokenizer_file", lambda *_: None)


def resume(path):
    return train(path / "config.yaml", path, resume=True)


def migration_notes(run):
    return " ".join(note for note in run.metadata().notes if "earlier release" in note)


def assert_ends_as_unbroken(run):
    unbroken = json.loads(run.path.with_name("unbroken-losses.json").read_text())[run.path.name]
    assert losses(run) == pytest.approx(unbroken, abs=1e-4)


def read_everything(home):
    dataset, run = DatasetFolder(home / "datasets/2"), RunFolder(home / "experiments/3")
    version = dataset.version()
    table, _ = dataset.tables(dataset.parts()[0])
    return dataset.summary(), version.content_hash, version.audit.issues, list(table.rows()), run.config()


def test_a_run_with_the_same_tokens_goes_on_exactly_and_with_no_note(runs):
    run = resume(runs / "towers")
    assert_ends_as_unbroken(run)
    assert (migration_notes(run), run.metadata().format) == ("", 4)


def test_a_run_with_other_tokens_and_another_class_is_scored_again_and_keeps_what_it_learnt(runs, class_rules):
    old_scores = json.loads((runs / "text_only/reference.json").read_text())
    run = resume(runs / "text_only")
    assert_ends_as_unbroken(run)  # The rule moved tokens that both answers share into the prompt.
    assert "other tokens" in migration_notes(run)
    assert not old_scores.keys() & json.loads(run.reference_file.read_text()).keys()
    assert all("language_model." in key for key in assert_exports_agree(run, runs / "models/qwen3_5", QWEN))


def test_a_run_that_adapted_experts_goes_on_without_them_and_says_so(runs):
    run = resume(runs / "experts")
    assert "such as experts" in migration_notes(run) and len(losses(run)) == 6 and losses(run)[3] < 0.6
    assert require_verified_export(run, "adapter")


def test_an_interrupted_migration_is_repeated(runs, monkeypatch, class_rules):
    def crash(run):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "has_text_only_keys", crash)  # By then, the checkpoint is converted.
        resume(runs / "continued")
    assert RunFolder(runs / "continued").metadata().format == 1
    run = resume(runs / "continued")
    assert_ends_as_unbroken(run)
    assert migration_notes(run).count("other tokens") == 1 and load_lineage(run)[0].name == "adapter"


def test_a_run_whose_data_has_changed_is_refused_and_keeps_its_checkpoint(runs):
    before = contents(runs / "text_only/checkpoints")
    (runs / "pairs.csv").write_text((runs / "pairs.csv").read_text().replace("Happy", "Glad"))
    with pytest.raises(InputError, match="The data has changed"):
        resume(runs / "text_only")
    assert contents(runs / "text_only/checkpoints") == before


def test_an_adapter_with_text_only_keys_chats_and_works_once_exported(runs):
    run = RunFolder(runs / "text_only")
    answer = chat_with(run).generate("tuned", [user("Hi")], 8, lambda text: True)
    assert has_text_only_keys(run) and answer != chat_with(run).generate("start", [user("Hi")], 8, lambda text: True)
    refresh_exports(run)
    assert not has_text_only_keys(run) and "ForImageTextToText.from" in (run.weights_folder() / "README.md").read_text()
    assert_exports_agree(run, runs / "models/qwen3_5", QWEN)
    assert chat_with(run).generate("tuned", [user("Hi")], 8, lambda text: True) == answer


def test_an_adapter_with_text_only_keys_cannot_leave_when_a_resumed_run_fails_before_it_saves(runs, monkeypatch):
    monkeypatch.setattr("peft.PeftModel.save_pretrained", lambda *_, **__: 1 / 0)
    with pytest.raises(Exception, match="division by zero"):
        resume(runs / "text_only")
    refresh_exports(run := RunFolder(runs / "text_only"))
    with pytest.raises(InputError, match="Not verified"):
        require_verified_export(run, "adapter")


def test_files_are_migrated_once_also_by_several_readers_at_a_time(workspace):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(read_everything, [workspace] * 4)
    assert others == [first] * 3 and len(first[3]) == 160
    assert json.loads((workspace / "datasets/2/dataset.json").read_text())["format"] == 2
    config = yaml.safe_load((workspace / "experiments/3/config.yaml").read_text())
    assert (config["evaluation"]["max_examples"], config["model"]["name"]) == (0, "../../model")
    written = {path: path.stat().st_mtime_ns for path in workspace.rglob("*")}
    assert read_everything(workspace) == first
    assert {path: path.stat().st_mtime_ns for path in workspace.rglob("*")} == written


@pytest.mark.parametrize("error", [errno.EROFS, errno.ENOSPC])
def test_folders_that_cannot_be_written_are_read_all_the_same(workspace, monkeypatch, error):
    def refuse(*_):
        raise OSError(error, "refused")

    before = contents(workspace)
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "open", refuse)
        unwritten = read_everything(workspace)
        refresh_exports(RunFolder(workspace / "experiments/1"))
    assert contents(workspace) == before and read_everything(workspace) == unwritten


def test_a_config_file_that_belongs_to_no_run_is_never_rewritten(workspace, tmp_path):
    shutil.copy(workspace / "experiments/3/config.yaml", tmp_path)
    before = (tmp_path / "config.yaml").read_bytes()
    RunFolder(tmp_path).config()
    assert (tmp_path / "config.yaml").read_bytes() == before


def test_a_released_card_is_rendered_anew_without_its_paths_and_an_edited_one_is_kept(workspace):
    run = RunFolder(workspace / "experiments/2")
    adapter, merged = run.path / "adapter/README.md", run.path / "merged/README.md"
    adapter.write_text(adapter.read_text() + "My own remark.")
    merged.write_text(edited := merged.read_text().replace('folder = "."', 'folder = "me/model"'))
    Studio(workspace).experiments.rename(2, "Newer")
    card = adapter.read_text()
    assert "/tmp/workspace" not in card and "| model.name | model |" in card and "eos_token_id=[2]" in card
    assert "\n# Newer\n" in card and card.endswith("\nMy own remark.") and merged.read_text() == edited


def test_the_cards_of_format_3_keep_their_figures_and_their_code_and_follow_a_rename(home):
    unpack("workspace-format-3", home)
    before = {path: path.read_text() for path in home.glob("experiments/*/*/README.md")}
    for run in home.glob("experiments/*"):
        refresh_cards(RunFolder(run))
    for path, text in before.items():
        old, new = (re.search("## Held-out results(.*?)(## .*)## Settings", t, re.S) for t in (text, path.read_text()))
        assert re.findall(r"\d+", old[1]) == re.findall(r"\d+", new[1]) and old[2] == new[2]
    Studio(home).experiments.rename(1, "Newer")
    assert all("\n# Newer\n" in path.read_text() for path in home.glob("experiments/1/*/README.md"))


def test_a_card_whose_loading_lines_were_edited_is_kept(home):
    unpack("workspace-format-3", home)
    readme = home / "experiments/1/adapter/README.md"
    edited = readme.read_text().replace("from_pretrained(base_name", 'from_pretrained(base_name, device_map="auto"')
    readme.write_text(edited)
    Studio(home).experiments.rename(1, "Newer")
    assert readme.read_text() == edited and "device_map" in edited


def test_a_migrated_config_keeps_its_date(workspace):
    run = RunFolder(workspace / "experiments/3")
    before = run.config_file.read_bytes(), run.config_file.stat().st_mtime_ns
    run.config()
    assert run.config_file.read_bytes() != before[0] and run.config_file.stat().st_mtime_ns == before[1]


def test_blind_votes_are_migrated_whole_or_not_at_all(home):
    unpack("workspace-format-3", home)
    run = RunFolder(home / "experiments/1")
    released = (old_file := run.path / "judgements/you.jsonl").read_text()
    old_file.write_text("{damaged\n" + released)
    with pytest.raises(InputError, match="Line 1 of"):
        run.blind_votes_file()
    old_file.write_text(released)
    before = contents(run.path)
    assert len(run.blind_votes()) == 21 and len(run.generations()) >= 21 and contents(run.path) == before
    assert len(VoteStore(run.blind_votes_file()).votes_by("you")) == len(released.splitlines()) == 21


def test_migrating_folders_needs_neither_torch_nor_sqlalchemy():
    modules = ("datasets", "exports", "results", "run_config", "text_only_adapters")
    imports = ", ".join(f"llm_studio.migrations.{module}" for module in modules)
    script = f"import sys, {imports}; sys.exit('torch' in sys.modules or 'sqlalchemy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
