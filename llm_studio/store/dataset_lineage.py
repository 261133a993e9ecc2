"""Which datasets are versions of one another. That goes by descent, since unrelated ones may share a name."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from llm_studio.store.tables import DatasetRow, get_row
from llm_studio.utils.wording import comma_list


def find_ancestry(session: Session, dataset_id: int) -> list[DatasetRow]:
    """Returns the dataset, and then each earlier version back to the first."""
    ancestry = [get_row(session, DatasetRow, dataset_id)]
    while ancestry[-1].parent_id:
        ancestry.append(get_row(session, DatasetRow, ancestry[-1].parent_id))
    return ancestry


def find_descendants(session: Session, dataset_id: int) -> list[DatasetRow]:
    """Returns the later versions of every branch, oldest first."""
    descendants, ids = [], {dataset_id}
    for row in session.scalars(select(DatasetRow).where(DatasetRow.id > dataset_id).order_by(DatasetRow.id)):
        if row.parent_id in ids:
            descendants.append(row)
            ids.add(row.id)
    return descendants


def number_version(session: Session, row: DatasetRow) -> None:
    """Gives a new row the next number among its relatives, and says in its `change` if it begins a branch."""
    if row.parent_id is None:
        row.version = 1
        return
    ancestry = find_ancestry(session, row.parent_id)
    row.version = 1 + max(relative.version for relative in (*ancestry, *find_descendants(session, ancestry[-1].id)))
    if later := find_descendants(session, row.parent_id):
        lacked = comma_list(f"v{each.version}" for each in later)
        branch = f"A branch of v{ancestry[0].version}, without the changes of {lacked}"
        row.change = f"{row.change}. {branch}" if row.change else branch
