import re

import openai
import pytest
from playwright.sync_api import expect


def test_any_two_runs_chat_with_settings_and_the_conversation_survives(trained, tab, config):
    other = trained.experiments.submit(config({"name": "other", "objective": "sft", "data.validation_fraction": 0}))
    trained.experiments.wait(other.id, 200)
    tab.go("experiment/1/chat")
    tab.choose("left", "#2 other")
    for name, value in {"system": "Be brief.", "temperature": "9", "max_tokens": "300", "message": "Hello"}.items():
        tab[name].fill(value)
    tab.click("message_go")
    expect(tab["problem"]).to_contain_text("temperature")
    tab.click("close")
    tab["temperature"].fill("0")
    for number in range(1, 5):
        tab["message"].fill(f"Question {number}")
        tab.click("message_go")
        expect(tab["chat"].locator(".example")).to_have_count(number)
        tab.go("experiment/1/log")
        expect(tab["log"]).to_be_visible()
        tab.go("experiment/1/chat")
        expect(tab["chat"].get_by_text("Cut at its limit.")).to_have_count(2 * number)
    expect(tab["message"]).to_be_in_viewport()
    tab.click("mode:blind")
    expect(tab["chat"]).to_have_count(0)
    tab.click("mode:open")
    tab.click("clear")
    tab.click("close")
    expect(tab["chat"].locator(".example")).to_have_count(4)
    tab.page.reload()
    expect(tab["system"]).to_have_value("Be brief.")
    shown = tab["chat"].locator(".answer .text:not(.formatted)").all_text_contents()[:2]

    tab.go("settings")
    tab["key_name"].fill("Shop")
    tab.click("key_name_go")
    key = tab["api_keys"].locator(".code").text_content()
    tab.go("experiment/1/export")
    expect(tab["serving"]).to_contain_text("vllm serve")
    address = re.search(r"base_url='(.*?)'", tab["serving"].text_content())[1]
    client = openai.OpenAI(base_url=address, api_key=key)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Question 1"}]
    replies = [
        client.chat.completions.create(model=f"experiment-{n}", messages=messages, max_tokens=300, temperature=0)
        for n in (2, 1)
    ]
    for text, reply in zip(shown, replies, strict=True):  # A page changes some control characters.
        assert re.findall(r"\w", text) == re.findall(r"\w", reply.choices[0].message.content)
    assert shown[0] != shown[1] and [job.kind for job in trained.jobs.list(ended=9)].count("chat") == 1
    tab.go("settings")
    expect(tab["api_keys"]).not_to_contain_text(key)
    tab.page.get_by_role("button", name="Revoke").click()
    tab.click("confirm")
    expect(tab["api_keys"]).not_to_contain_text("Shop")
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
