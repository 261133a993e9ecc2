"""Rules, attribution and saved endpoints over HTTP."""

from tests.support.processes import Server


def test_a_guide_is_drafted_saved_tried_audited_applied_and_traced(trained):
    with Server(trained.home) as server:

        def call(method, route, **options):
            reply = server.client.request(method, f"api/v1/{route}", **options).raise_for_status()
            return reply.json() if reply.content else None

        body = {"rules": call("POST", "rules/draft", json={"guide": 'Always say "with tea".'})}
        name, saved = body["rules"][0]["name"], call("POST", "rule-sets", json=body | {"name": "House"})
        assert call("PUT", f"rule-sets/{saved['id']}", json=body | {"name": "Home"}) == call("GET", "rule-sets")[0]
        assert call("POST", "rules/try", json=body | {"answers": ["With tea", "No"]})[0]["passes"] == [True, False]
        assert len(call("POST", "datasets/1/rules/audit", json=body)[0]["rows"]) == 70
        assert call("POST", "datasets/1/rules/fix", json=body | {"name": name})["examples"] == 10
        call("PUT", "experiments/1/rules", json=body)
        key = call("GET", "experiments/1/answers")[0]["key"]
        call("POST", "experiments/1/rules/labels", json={"rule": name, "key": key, "passes": True})
        assert call("GET", "experiments/1/report")["rules"][0]["tuned"] == 1 / 24
        assert 46 <= len(call("GET", "experiments/1/attribution", params={"kind": "rule", "name": name})["rows"]) <= 56
        wrong = server.client.put("api/v1/experiments/1/rules", json={"rules": [{"name": "Open", "matches": "("}]})
        assert (wrong.status_code, "'Open' is not a regular expression" in wrong.text) == (400, True)
        call("POST", "endpoints", json={"name": "lab", "url": f"{server.url}v1", "key": "secret-key"})
        assert call("GET", "endpoints") == [{"name": "lab", "url": f"{server.url}v1", "models": []}]
