"""How often chardet reads a CSV file that is not UTF-8 rightly, with each choice of encodings to consider.

python -m benchmarks.encodings /usr/share/locale

The text is that of the folder's gettext catalogues, which are people's translations into each language.
"""

import argparse
import csv
import gettext
import io
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import chardet

from llm_studio.data.readers.encodings import ENCODING_ERAS

# What Excel's plain CSV is in, for each language.
_WINDOWS = {
    "cp1252": "de fr es it pt nl sv da fi en@quot",
    "cp1250": "pl cs hu",
    "cp1251": "ru uk",
    "cp1253": "el",
    "cp1254": "tr",
    "cp932": "ja",
    "gbk": "zh_CN",
    "cp949": "ko",
}
_GROUPS = {
    "Windows": _WINDOWS,
    "Mac Roman": {"mac-roman": _WINDOWS["cp1252"]},
    "Other Mac": {"mac-latin2": _WINDOWS["cp1250"], "mac-cyrillic": "ru"},
}
_ERAS = {"The web's": chardet.EncodingEra.MODERN_WEB, "The studio's": ENCODING_ERAS, "All": chardet.EncodingEra.ALL}
_ROW_COUNTS, _FILES = (3, 20, 200), 10


def read_sentences(folder: Path, encoding: str) -> list[str]:
    sentences = set()
    for path in sorted(folder.glob("LC_MESSAGES/*.mo")):
        with path.open("rb") as file:
            try:
                translations = vars(gettext.GNUTranslations(file))["_catalog"].values()
            except (UnicodeError, IndexError):
                continue
        sentences |= {text for text in translations if 30 < len(text) < 200 and text.isprintable()}
    return sorted(text for text in sentences if text.encode(encoding, "replace").decode(encoding) == text)


def iter_files(sentences: list[str], rows: int) -> Iterator[str]:
    generator = random.Random(rows)
    for _ in range(_FILES):
        csv.writer(buffer := io.StringIO()).writerows(
            [["prompt", "chosen", "rejected"], *(generator.sample(sentences, 3) for _ in range(rows))]
        )
        if not buffer.getvalue().isascii():
            yield buffer.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locales", type=Path)
    folder = parser.parse_args().locales
    print(f"| Files | Rows | {' | '.join(_ERAS)} |\n{'|---' * (len(_ERAS) + 2)}|")
    for group, languages in _GROUPS.items():
        corpora = [(e, read_sentences(folder / name, e)) for e, names in languages.items() for name in names.split()]
        for rows in _ROW_COUNTS:
            files = [(text, text.encode(e)) for e, sentences in corpora for text in iter_files(sentences, rows)]
            right = Counter(
                name
                for name, era in _ERAS.items()
                for text, data in files
                if data.decode(chardet.detect(data, encoding_era=era)["encoding"] or "ascii", "replace") == text
            )
            print(f"| {group} | {rows} | {' | '.join(f'{right[name]} of {len(files)}' for name in _ERAS)} |")


if __name__ == "__main__":
    main()
