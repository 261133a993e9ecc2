import pandas as pd
import pytest

from llm_studio.data.personal_data import mask_text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to ada.l+shop@mail.example.co.uk.", "Write to [EMAIL]."),
        ("邮箱是ada@example.com，电话13812345678。", "邮箱是[EMAIL]，电话[PHONE]。"),
        ("Call +44 20 7946 0958, (415) 555-0132 or 415.555.0132.", "Call [PHONE], [PHONE] or [PHONE]."),
        (
            "Tel. 030/1234 5678 or 06 12 34 56 78. My mobile is 07700900123",
            "Tel. [PHONE] or [PHONE]. My mobile is [PHONE]",
        ),
        ("Ada,4111111111111111,12/27,415-555-2671,josé@example.com", "Ada,[CARD],12/27,[PHONE],[EMAIL]"),
        ("Tel.+49 30 1234567, or 415 555 2671", "Tel.[PHONE], or [PHONE]"),
        ("4111 1111 1111 1111, 5555-5555-5555-4444, 378282246310005", "[CARD], [CARD], [CARD]"),
    ],
)
def test_addresses_and_numbers_are_masked(text, masked):
    assert mask_text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-03-15 10:30:00, or 01-02-2024, or 15.03.2024",
        "3.14159265358979 and 1,234,567,890 and 1234567890 + 2345678901",
        "Order 4111 1111 1111 1112 at 1700000000000",
        "ISBN 978-3-16-148410-0, host 192.168.100.200, @decorator and a @ b.T",
        "On 01-02-2024 10 people got logo@2x.png from git@example.com:a/b.git",
        "pip install pkg@1.2.3, the years 1990-2000 2010",
    ],
)
def test_other_numbers_stay(text):
    assert mask_text(text) == text


def test_the_finding_names_its_rows_and_its_fix_masks_them(studio):
    rows = [
        {"prompt": "I am ada@example.com", "chosen": "Hello ada@example.com", "rejected": "No"},
        {"prompt": "Tea?", "chosen": "Yes", "rejected": "No"},
        {"prompt": "Number?", "chosen": "+1 415 555 0132", "rejected": "+1 415 555 0133"},
    ]
    dataset = studio.datasets.add(pd.DataFrame(rows))
    finding = studio.datasets.finding(dataset.id, "personal_data", "training")
    assert (len(finding.rows), finding.detail) == (2, "Found: e-mail addresses, telephone numbers.")
    fixed = studio.datasets.fix(dataset.id, "personal_data")
    exported = studio.datasets.export(fixed.id)
    assert fixed.examples == 2 and exported.count(b"[EMAIL]") == 2 and b"ada@" not in exported
    assert "personal_data" not in [each["kind"] for each in studio.datasets.audit(fixed.id)["findings"]]
