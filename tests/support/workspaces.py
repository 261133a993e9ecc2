"""Workspaces that releases wrote, and what a folder holds."""

import tarfile
from pathlib import Path


def unpack(name, home):
    with tarfile.open(Path(__file__).parents[1] / f"fixtures/{name}.tar.gz") as archive:
        archive.extractall(home, filter="data")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
