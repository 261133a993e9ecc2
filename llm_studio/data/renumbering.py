"""Row numbers and keys for a part that joins a dataset."""

from dataclasses import replace

from llm_studio.data.audit import Audit
from llm_studio.data.examples import Example
from llm_studio.data.findings import RowIssue


def renumber(source: Audit, offset: int, prefix: str) -> Audit:
    """Returns the audit with row numbers and keys that no earlier part has."""
    if not prefix:
        return source

    def rows(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(row + offset for row in numbers)

    def move(example: Example) -> Example:
        tree = example.tree and prefix + example.tree
        return replace(example, key=prefix + example.key, rows=rows(example.rows), tree=tree)

    def move_issue(issue: RowIssue) -> RowIssue:
        detail = issue.detail and f"{source.parts[0].name}: {issue.detail}"
        return replace(issue, key=prefix + issue.key, rows=rows(issue.rows), detail=detail)

    return Audit(
        parts=tuple(
            part.with_changes(offset=part.offset + offset, last_row=part.last_row + offset, prefix=prefix + part.prefix)
            for part in source.parts
        ),
        examples=list(map(move, source.examples)),
        validation=source.validation and list(map(move, source.validation)),
        issues=list(map(move_issue, source.issues)),
        notes=source.notes,
    )
