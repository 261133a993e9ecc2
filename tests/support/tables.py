"""Small model-written tables, and shortcuts for auditing them."""

import csv
import json

TOPICS = ["tea", "maps", "bread", "rain", "code", "bikes", "stars", "soup"]


def pairs(count):
    """Returns pairs that even a tiny random model can learn, with the longer answer winning half of the time."""
    return [
        {
            "prompt": f"Question {n} about {TOPICS[n % 8]}?",
            "chosen": f"Happy to help with {TOPICS[n % 8]}" + (", of course" if n % 2 else ""),
            "rejected": f"Go away, {TOPICS[n % 7]} is dull" + ("" if n % 2 else " and so are you"),
        }
        for n in range(count)
    ]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def tool(name, **types):
    parameters = {
        "type": "object",
        "properties": {key: {"type": kind, "description": key} for key, kind in types.items()},
    }
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}


# Cells that a reader could damage: quotes, separators, line ends, and text that looks like a number or a formula.
TRICKY_ROWS = [
    {"prompt": 'Say "café"; twice, please', "chosen": "Café\ncafé – voilà", "rejected": "Non"},
    {"prompt": "None", "chosen": "007", "rejected": "NA"},
    {"prompt": "=1+1", "chosen": " null ", "rejected": "1.50"},
]
TRICKY_RECORDS = [
    {"prompt": [user(row["prompt"])], "chosen": [assistant(row["chosen"])], "rejected": [assistant(row["rejected"])]}
    for row in TRICKY_ROWS
]


def read(source, validation=None, **reading):
    """Returns the audit of a file, or of a list of rows."""
    import pandas as pd

    from llm_studio.data.audit import audit_sources
    from llm_studio.settings.config import ReadingSettings

    source, validation = (
        pd.DataFrame(table, dtype=object) if isinstance(table, list) else table for table in (source, validation)
    )
    return audit_sources(source, validation, ReadingSettings(**reading))


def records(source, **reading):
    """Returns a table's examples in TRL's conversational format."""
    return [example.to_dict() for example in read(source, **reading).examples]


def texts(rows, **reading):
    """Returns the chosen and the rejected text of each pair."""
    return [(pair["chosen"][0]["content"], pair["rejected"][0]["content"]) for pair in records(rows, **reading)]


def finding_rows(audit):
    return {finding.kind: list(finding.rows) for finding in audit.findings}


def image_bytes(colour):
    import io

    from PIL import Image

    Image.new("RGB", (24, 20), colour).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
