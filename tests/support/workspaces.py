"""What a user's workspace holds, for checking that nothing of it is lost."""

from pathlib import Path


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
