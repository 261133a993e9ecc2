import io
import sqlite3
import stat
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from llm_studio import InputError, Studio
from llm_studio.files import write_json, write_lines
from llm_studio.records.run_folder import RunFolder
from llm_studio.store.tables import Base
from llm_studio.store.workspace import SCHEMA, Workspace
from llm_studio.studio import ServedStudio
from llm_studio.studio.curves import Curves


def test_the_migrations_make_the_tables(home):
    with Workspace(home).engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, Base.metadata)) == (str(SCHEMA), [])


def test_a_workspace_from_a_newer_release_is_refused_untouched(home):
    with closing(sqlite3.connect(Workspace(home).database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = ?", (str(SCHEMA + 1),))
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="newer release"):
        Studio(home)
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before


def test_a_run_folder_from_a_newer_release_is_refused(tmp_path):
    write_json(tmp_path / "run.json", {"format": 99})
    with pytest.raises(InputError, match="newer release"):
        RunFolder(tmp_path).facts()


def test_a_workspace_of_format_1_opens_whole_and_its_stopped_run_resumes(home):
    """The archive was written by release 0.1.0. Never make it again: add one for each new format."""
    with tarfile.open(Path(__file__).parents[1] / "fixtures/workspace-format-1.tar.gz") as archive:
        archive.extractall(home, filter="data")
    studio = ServedStudio(home)
    assert [(each.title, each.examples) for each in studio.datasets.list()] == [("pairs (v2)", 59), ("pairs", 60)]
    assert studio.datasets.edit(2, drop=["5"]).examples == 58
    assert [(each.name, each.status) for each in studio.experiments.list()] == [
        ("stopped", "stopped"),
        ("finished", "finished"),
    ]
    assert (studio.results.report(1)["verdict"], len(studio.results.held_out(1)), studio.chats.tally(1)) == (
        "better",
        24,
        {"tuned": 1},
    )
    assert "adapter_model.safetensors" in zipfile.ZipFile(io.BytesIO(b"".join(studio.exports.stream(1)))).namelist()
    studio.experiments.resume(2)
    assert studio.experiments.wait(2, 120).status == "finished"
    assert [line["step"] for line in studio.results.metrics(2) if line["split"] == "train"] == list(range(1, 41))


def test_the_hub_token_is_readable_only_by_the_user(studio):
    studio.housekeeping.set_hub_token("hf_secret")
    (holder,) = (path for path in studio.home.rglob("*") if path.is_file() and b"hf_secret" in path.read_bytes())
    assert stat.S_IMODE(holder.stat().st_mode) == 0o600


def test_long_curves_are_thinned_and_follow_a_rewritten_file(tmp_path):
    def write(steps, loss):
        write_lines(
            tmp_path / "m", ({"step": step, "split": "train", "loss": loss + step % 2} for step in range(1, steps + 1))
        )

    curves = Curves(tmp_path / "m")
    write(100_000, 1)
    lines = curves.lines("train", 400)
    assert (len(lines), lines[-1]) == (400, {"step": 100_000, "loss": 1.5})
    write(2, 5)
    assert curves.lines("train", 400) == [{"step": 1, "loss": 6}, {"step": 2, "loss": 5}]
