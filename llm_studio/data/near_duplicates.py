"""Finds rewordings by their letters: the cosine of TF-IDF vectors of character trigrams, which suits any script."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

_MIN_COSINE = 0.5
_CELLS_AT_ONCE = 5_000_000


def find_rewordings(texts: Sequence[str], originals: Sequence[str]) -> list[bool]:
    """Returns for each text whether it is a near-duplicate of one of the originals."""
    return [bool(row.any()) for row in _similar([*originals, *texts], len(originals), len(originals))]


def without_near_duplicates(texts: Sequence[str], originals: Sequence[str]) -> list[str]:
    """Returns the texts that are like no original, and like no text that was kept before them."""
    is_kept = np.arange(len(originals) + len(texts)) < len(originals)
    for index, row in enumerate(_similar([*originals, *texts], len(originals), len(is_kept)), len(originals)):
        is_kept[index] = not (row & is_kept).any()
    return [text for text, keep in zip(texts, is_kept[len(originals) :], strict=True) if keep]


def _similar(texts: Sequence[str], first_row: int, columns: int) -> Iterator[np.ndarray]:
    """Yields for each text from `first_row` on which of the first `columns` texts it is like."""
    vectors, step = _vectorize(texts), max(1, _CELLS_AT_ONCE // max(1, columns))
    others = vectors[:columns].T.tocsr()
    for start in range(first_row, len(texts), step):
        yield from (vectors[start : start + step] @ others).toarray() >= _MIN_COSINE


def _vectorize(texts: Sequence[str]) -> sparse.csr_array:
    ids: dict[str, int] = {}
    rows = []
    for text in texts:
        words = " ".join(["", *(re.findall(r"\w+", text.casefold()) or [text]), ""])
        rows.append([ids.setdefault(gram, len(ids)) for gram in {words[n : n + 3] for n in range(len(words) - 2)}])
    columns, sizes = np.fromiter((gram for row in rows for gram in row), int), list(map(len, rows))
    weights, owners = np.log(1 + len(texts) / np.bincount(columns)[columns]), np.repeat(np.arange(len(texts)), sizes)
    weights /= np.sqrt(np.bincount(owners, weights**2, len(texts)))[owners]
    return sparse.csr_array((weights, (owners, columns)), shape=(len(texts), len(ids)))
