import json
import zipfile

import pandas as pd
import psutil
from playwright.sync_api import expect

from tests.support.processes import COMMAND, Server, until, without_fork_server
from tests.support.stand_ins import FaultyStandIn
from tests.support.tables import assistant, pairs, user, write_csv, write_jsonl


def chosen(studio, dataset_id):
    return [example["chosen"][0]["content"] for example in studio.datasets.examples(dataset_id, limit=999)["examples"]]


def test_a_winners_values_are_asked_for_and_the_choices_are_never_lost(tab, studio, tmp_path):
    rows = [{"data": {"ask": f"q{n}"}, "response 1": "first", "response 2": "second", "label": n} for n in range(3)]
    tab.upload(write_jsonl(tmp_path / "votes.jsonl", rows))
    tab.choose("role.prompt", "data.ask")
    tab.page.keyboard.press("Escape")
    tab.expect_text("could be read either way: 0, 1, 2. Choose what each value means.")
    expect(tab["inspect"]).to_be_disabled()
    for place, meaning in enumerate(["Answer A wins", "Answer B wins", "Neither: skip the row"]):
        tab.choose(f"value.{place}", meaning)
    tab.expect_text("3 rows give 2 examples")
    tab.choose("shape", "Pairs")
    tab.expect_text("Choose a column for: Answer")
    tab.choose("shape", "Two answers and a winner")
    tab.expect_text("3 rows give 2 examples")
    tab.page.reload()
    tab.click("inspect")
    tab.expect_text("0: Answer A wins, 1: Answer B wins")
    tab.page.go_back()
    expect(tab["value.1"]).to_contain_text("Answer B wins")
    assert chosen(studio, 1) == ["first", "second"]


def test_the_header_row_and_the_encoding_are_shown_and_can_be_set(tab, studio, tmp_path):
    (tmp_path / "t.csv").write_bytes("By,a,model\nprompt,chosen,rejected\nCafé?,Voilà,Non\n".encode("mac_roman"))
    tab.upload(tmp_path / "t.csv")
    expect(tab["header_row"]).to_have_attribute("placeholder", "Row 1 (found)")
    expect(tab["encoding"]).to_contain_text("(detected)")
    tab["header_row"].fill("2")
    tab.expect_text("1 row gives 1 example")
    tab.choose("encoding", "mac-roman")
    tab.expect_text("Voilà")
    tab.click("inspect")
    tab.expect_text("header in row 2, mac-roman")


def test_a_large_table_is_previewed_from_a_sample_and_a_later_column_is_not_lost(tab, studio, tmp_path):
    tab.upload(write_jsonl(tmp_path / "t.jsonl", [*pairs(600), pairs(1)[0] | {"system": "Be brief."}]))
    tab.expect_text("The first 500 rows give 500 examples")
    tab.click("inspect")
    tab.expect_text("Later rows have other columns")
    tab.click("close")
    expect(tab["role.system"]).to_contain_text("system")
    tab.click("inspect")
    tab.expect_text("601 pairs from 601 rows")


def test_a_dataset_is_appended_to_edited_and_mixed(tab, studio, tmp_path):
    long = [message for n in range(15) for message in (user(f"ask {n}."), assistant("Yes"))]
    studio.datasets.add(pd.DataFrame([pairs(1)[0] | {"prompt": [*long, user("Last?")]}]), "ours")
    tab.go("dataset/1/append")
    tab.expect_text("Append a file")
    tab.upload(write_csv(tmp_path / "неделя.csv", [*pairs(3), *[pairs(1)[0] | {"chosen": ""}] * 14]))
    tab.click("inspect")
    tab.expect_text("Appended 3 examples from неделя.csv")
    tab.page.get_by_role("link", name="See them all").click()
    tab.click("page:10")
    tab.expect_text("неделя.csv: Row 18 has no answer")
    assert tab.download("rows_jsonl").read_text().count("\n") == 14

    tab.go("dataset/2/conversations")
    tab["search"].fill("1")
    tab.click("search_go")
    tab.page.get_by_role("link", name="Open and edit").first.click()
    tab.expect_text("ask 0.")
    tab.click("edit")
    tab["chosen"].fill("Corrected")
    tab.click("save")
    tab.expect_text("Edited 1 example (row 1)")
    assert chosen(studio, 3)[0] == "Corrected" and len(studio.datasets.examples(3)["examples"][0]["prompt"]) == 31
    tab.click("delete")
    tab.click("confirm")
    tab.expect_text("Dropped 1 example (row 1)")

    studio.datasets.add(pd.DataFrame(pairs(20)[10:]), "theirs", validation=pd.DataFrame(pairs(21)[20:]))
    tab.go("dataset/4/mix")
    tab.choose("others", "theirs (10)")
    tab.page.keyboard.press("Escape")
    tab["share.5"].fill("100")
    tab.expect_text("Make the mix of 9")
    tab.page.get_by_role("button", name="Make the mix").click()
    tab.expect_text("Mixed 33% ours (v4) (3 of 3), 67% theirs (6 of 10)")
    assert zipfile.ZipFile(tab.download("download_jsonl")).namelist() == ["examples.jsonl", "validation.jsonl"]


def test_a_broken_upload_and_a_refused_download_say_so(tab, studio, tmp_path):
    tab.page.route("**/_f/", lambda route: route.abort())
    tab.upload(write_csv(tmp_path / "t.csv", pairs(2)))
    tab.expect_text("The upload was interrupted")
    studio.datasets.add(pd.DataFrame([pairs(1)[0] | {"chosen": "a" * 40_000}]))
    tab.go("dataset/1")
    with tab.page.context.expect_page() as opened:
        tab.click("download_xlsx")
    expect(opened.value.locator("h1 + p")).to_contain_text("longer than a spreadsheet cell")


def test_a_hub_datasets_configuration_is_chosen(tab, hub):
    rows = {
        f"{name}/train.jsonl": json.dumps(row).encode() for name, row in zip(("tea", "maps"), pairs(2), strict=True)
    }
    hub.files["datasets/owner/two"] = rows
    tab["hub"].fill("owner/two")
    tab.click("hub_go")
    tab.expect_text("several configurations")
    tab.choose("sheet", "maps/train")
    tab.expect_text("Happy to help with maps")


def test_a_hub_import_can_be_cancelled(open_tab, studio, tmp_path):
    with (
        FaultyStandIn(None) as silent,
        Server(
            studio.home, command=COMMAND, env=silent.environment(tmp_path) | without_fork_server(tmp_path)
        ) as server,
        open_tab(server.link) as tab,
    ):
        tab["hub"].fill("owner/slow")
        tab.click("hub_go")
        assert silent.asked.wait(60)
        (downloader,) = [
            child for child in psutil.Process(server.process.pid).children(recursive=True) if child.net_connections()
        ]
        tab.click("cancel")
        tab.expect_text("Upload your table")
        until(lambda: not downloader.is_running(), 5)


def test_any_field_can_be_mapped_an_encoding_changed_later_and_an_edit_survives_a_reload(tab, studio, tmp_path):
    tab.upload(write_jsonl(tmp_path / "t.jsonl", [{"prompt": "q", "texts": [{"a": f"Text {n}"} for n in range(30)]}]))
    tab.choose("role.answer", "texts.4.a")
    tab["path"].fill("texts.29.a")
    tab.click("path_go")
    tab.expect_text("now offers texts.29.a")
    tab.choose("role.rejected_answer", "texts.29.a")
    tab.expect_text("Text 29")

    row = {"prompt": "Où est le café ?", "chosen": "Derrière la gare", "rejected": "Non"}
    studio.datasets.add(write_csv(tmp_path / "t.csv", [row], "mac_roman"), encoding="latin-1")
    tab.go("remap/1")
    tab.choose("encoding", "mac-roman")
    tab.expect_text(row["chosen"])
    tab.click("inspect")
    tab.expect_text("Columns mapped again")
    tab.go(f"dataset/2/example/{b'2'.hex()}")
    tab.click("edit")
    tab["chosen"].fill(answer := "https://example.com/?q=gare is the map")
    until(lambda: answer in str(studio.drafts.get(f"page dataset/2/example/{b'2'.hex()}")))
    tab.page.reload()
    expect(tab["chosen"]).to_have_value(answer)
    expect(tab["prompt.0"]).to_have_value(row["prompt"])
