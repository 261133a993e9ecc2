from playwright.sync_api import expect


def test_the_form_says_what_it_found_and_a_continued_run_names_its_parent(trained, tab, checkpoint):
    tab.go("new/1")
    tab["model.name"].fill(checkpoint("qwen3_5"))
    for words in ("K parameters", "It fits", "computed once", "It reasons before it answers"):
        expect(tab["model_facts"]).to_contain_text(words)
    tab.click("advanced")
    for section in ("model", "lora", "hardware"):
        tab.click(f"section:{section}")
    tab.choose("model.thinking", "off")
    expect(tab["model_facts"]).to_contain_text("Here it is off")
    tab.choose("hardware.sharding", "fsdp")
    expect(tab["outlook"]).to_contain_text("Sharding needs several GPUs")
    tab["hardware.processes"].fill("2")
    tab.choose("model.quantization", "QLoRA (8-bit)")
    expect(tab["model_facts"]).to_contain_text("fsdp does not take weights in int8")
    tab.choose("lora.experts", "yes")
    expect(tab["model_facts"]).to_contain_text("no mixture of experts")
    tab["model.name"].fill("/no/such/model")
    expect(tab["model_facts"]).to_contain_text("does not exist")

    trained.experiments.rename(1, "The parent")
    trained.experiments.stop(trained.experiments.submit(trained.experiments.continuation(1), 1).id)
    tab.go("experiment/2")
    tab.page.get_by_role("link", name="#1 The parent").click()
    expect(tab["header"].locator("h1")).to_contain_text("The parent")
