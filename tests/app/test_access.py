"""Every route, page and action is tried with every role. A new one fails here until app/access.py has its rule."""

import functools
import inspect
import json
import re
from pathlib import Path

import pytest
from fastapi.routing import APIRoute
from starlette.testclient import TestClient

from llm_studio.errors import ForbiddenError, InputError
from llm_studio.records.users import User, acting_as
from llm_studio_app import access, api
from llm_studio_app.pages import PAGES
from llm_studio_app.pages.error import ErrorPage
from llm_studio_app.server import create_app
from llm_studio_app.widgets.page import BasePage
from tests.support.every_page import LOCATIONS, RULE, add_one_of_everything, fill

ROLES = ("viewer", "member", "admin")
UNSAVED = "http://127.0.0.1:9/v1"  # Nothing is sent to it: no job runs here.
# For a change of something that exists: a body that would make it.
BODIES = {
    "PUT /aliases/*": {"keep_traffic": False},
    "PUT /experiments/*/notes": {"notes": "Mine now"},
    "PUT /experiments/*/rules": {"rules": []},
    "PUT /evaluations/*/rules": {"rules": []},
    "PUT /rule-sets/*": {"name": "Mine now", "rules": [RULE]},
    "POST /experiments/*/rules/labels": {"rule": "Short", "key": "any", "passes": True},
    "POST /evaluations/*/rules/labels": {"rule": "Short", "key": "any", "passes": True},
}
OWNERS_ONLY = re.compile(r"^(PUT|DELETE) |/(stop|resume|cancel|rollback|judge|pick|labels|restore)$")


def skip_slow_work(*_, **__):
    raise InputError("Left out of this test.")


@pytest.fixture
def team(two_runs, held_queue, config, tmp_path, monkeypatch):
    """A studio in which the first admin has one of everything, with a user of each role. Its queue never runs."""
    monkeypatch.setattr("llm_studio.studio.serving.ServingClient.require_answering", skip_slow_work)
    studio = two_runs
    studio.ids = add_one_of_everything(studio, config(), tmp_path)
    studio.tokens = {role: studio.users.add(f"a-{role}", role)["token"] for role in ROLES}
    return studio


@pytest.fixture
def only_errors_are_rendered(monkeypatch):
    def render(page):
        return page.render() if isinstance(page, ErrorPage) else {}

    monkeypatch.setattr("llm_studio_app.widgets.layout._render_cards", render)


def client_for(studio, role):
    return TestClient(create_app(studio, "login"), headers={"Authorization": f"Bearer {studio.tokens[role]}"})


def list_routes():
    routes = [(f"/api/v1{route.path}", route.methods) for route in api.router.routes]
    return [(method, path) for path, methods in routes for method in methods] + [("GET", "/"), ("POST", "/_f/")]


def list_actions():
    """Returns each `on_NAME` method of any page, with the class that defines it."""

    def subclasses(cls):
        return [cls, *(found for child in cls.__subclasses__() for found in subclasses(child))]

    classes = {cls for cls in subclasses(BasePage) if cls.__module__.startswith("llm_studio_app")}
    return [(cls, name, member) for cls in classes for name, member in vars(cls).items() if name.startswith("on_")]


def is_allowed(role, rule):
    return ROLES.index(role) >= ROLES.index(access.RULES[rule])


def snapshot(studio):
    """Returns all that exists, by a key of its own, so that new things do not count as a change."""
    ignored = re.compile(r"\.lock$|^(studio\.db|traffic\.db.*|activity\.jsonl|last_ids\.json|rule_sets\.json|theme.*)$")
    files = (path for path in studio.home.rglob("*") if path.is_file() and not ignored.search(path.name))
    state = {path: path.read_bytes() for path in files if not {"drafts", "cache", "uploads"} & set(path.parts)}
    state |= {("job", job.id): job.status for job in studio.jobs.list(ended=100)}
    state |= {("rules", each.id): each for each in studio.rule_sets.load()}
    kept = [each["id"] for each in studio.traffic.conversations("support")["conversations"]]
    return state | {"attached": studio.rule_sets.for_dataset(1), "kept": kept}


class Tab:
    def __init__(self, socket):
        self.socket, self.location = socket, ""
        self.send("+ / ")

    def send(self, message):
        self.socket.send_text(message)
        return " ".join(iter(self.socket.receive_text, "{}"))

    def go(self, location):
        self.send(f"@ / {json.dumps({'#': 'queue' if location == 'trash' else 'trash'})}")
        self.location = location
        return self.send(f"@ / {json.dumps({'#': location})}")

    def press(self, name):
        return self.send(f"@ / {json.dumps({'#': self.location, '__wave_submission_name__': name, name: True})}")


def find_page(location):
    """Returns what opens the location, and the page's class."""
    create = next(create for pattern, create in PAGES.items() if re.fullmatch(pattern, location))
    create = getattr(create, "func", create)
    return create, getattr(create, "__self__", create)


def test_every_route_page_and_action_has_a_rule_and_no_rule_is_left_over(studio):
    app = create_app(studio, "login").app
    own = {route.path for route in app.routes if isinstance(route, APIRoute) and not route.path.startswith("/api/")}
    assert own == {"/healthz", "/", "/_f/"}
    needed = {access.route_rule(*route) for route in list_routes()} | set(map(access.page_rule, PAGES.values()))
    assert needed | {access.action_rule(handler) for *_, handler in list_actions()} == set(access.RULES)
    locations = fill(LOCATIONS, dict.fromkeys(re.findall(r"{(\w+)}", LOCATIONS), 11111111)).split()
    assert [pattern for pattern in PAGES if not any(re.fullmatch(pattern, each) for each in locations)] == []


def test_what_has_no_rule_is_refused_even_to_an_admin(studio, monkeypatch):
    monkeypatch.delitem(access.RULES, "GET /datasets")
    reply = TestClient(create_app(studio, "login")).get("/api/v1/datasets?token=login")
    assert reply.status_code == 403 and "has no rule" in reply.text


def test_each_route_is_refused_to_lower_roles_and_changes_nothing_of_a_colleagues(team):
    before = snapshot(team)
    for role in ROLES:
        client, refused = client_for(team, role), {}
        for method, path in sorted(list_routes(), key=lambda route: route[0] == "DELETE"):
            rule = access.route_rule(method, path)
            reply = client.request(method, fill(path, team.ids), json=None if method == "GET" else BODIES.get(rule, {}))
            assert reply.status_code != 500, (rule, reply.text)
            refused[rule] = reply.status_code == 403
        colleagues = set(filter(OWNERS_ONLY.search, refused)) if role == "member" else set()
        assert refused == {rule: not is_allowed(role, rule) or rule in colleagues for rule in refused}
        if role != "admin":
            after = snapshot(team)
            assert after == before if role == "viewer" else after | before == after
    assert team.experiments.count() == 1


def test_each_page_and_action_is_refused_to_lower_roles_on_the_socket(team, only_errors_are_rendered, monkeypatch):
    called = []
    for cls, name, handler in list_actions():
        monkeypatch.setattr(cls, name, functools.wraps(handler)(lambda self, *_, name=name: called.append(name)))
    for role in ROLES:
        with client_for(team, role).websocket_connect("/_s/") as socket:
            tab, tried = Tab(socket), set()
            for location in fill(LOCATIONS, team.ids).split():
                (create, cls), shown = find_page(location), tab.go(location)
                assert (f"is a {role}" not in shown) == is_allowed(role, access.page_rule(create)), location
                for name in (name for name in dir(cls) if name.startswith("on_") and "Not available" not in shown):
                    if (rule := access.action_rule(getattr(cls, name))) not in tried:
                        tried.add(rule)
                        called.clear()
                        tab.press(name.removeprefix("on_"))
                        assert called == ([name] if is_allowed(role, rule) else []), (location, name)
    assert tried == {access.action_rule(handler) for *_, handler in list_actions()}


def test_no_action_changes_a_colleagues_work_even_when_it_is_confirmed(team, only_errors_are_rendered, monkeypatch):
    for name in ("datasets.Datasets.inspect", "datasets.Datasets.add_example", "submissions.Submissions.plan_on"):
        monkeypatch.setattr(f"llm_studio.studio.{name}", skip_slow_work)
    before, ids = snapshot(team), team.ids
    arguments = [
        "1",
        "2",
        "2,1",
        "none",
        ids["job_id"],
        ids["rule_set_id"],
        ids["item_id"],
        team.links.all()[0].id,
        *before["kept"],
    ]
    for role in ("viewer", "member"):
        with client_for(team, role).websocket_connect("/_s/") as socket:
            tab, tried = Tab(socket), set()
            for location in fill(LOCATIONS, ids).split():
                tab.go(location)
                for name, handler in inspect.getmembers(find_page(location)[1], inspect.isfunction):
                    if (
                        name.startswith("on_")
                        and handler not in tried
                        and access.RULES[access.action_rule(handler)] == role
                    ):
                        tried.add(handler)
                        for argument in arguments if len(inspect.signature(handler).parameters) > 1 else [""]:
                            if '"confirm"' in tab.press(f"{name.removeprefix('on_')}:{argument}".rstrip(":")):
                                tab.press("confirm")
                            tab.press("close")
        after = snapshot(team)
        assert [key for key, value in before.items() if after.get(key) != value] == []
        assert (after == before) == (role == "viewer")


def test_a_member_runs_no_outside_code_reads_no_other_file_and_calls_only_saved_endpoints(team, config, tiny):
    settings = {key: value for key, value in config().items() if key != "data"}
    judge, secret = {"kind": "endpoint", "url": UNSAVED, "model": "critic"}, str(team.home / "users.json")
    models = [{"name": tiny(), "trust_remote_code": True}, {"name": tiny(), "chat_template": secret}]
    attempts = [
        *(functools.partial(team.experiments.check, settings | {"model": model}, 1) for model in models),
        *(functools.partial(team.searches.plan, settings | {"model": model}, 1) for model in models),
        *(functools.partial(team.datasets.inspect, 1, model) for model in models),
        functools.partial(team.experiments.check, settings | {"judge": judge}, 1),
        functools.partial(team.experiments.check, settings | {"evaluation": {"tasks": ["own.yaml"]}}, 1),
        functools.partial(team.evaluations.start, 1, settings={"judge": judge}),
        functools.partial(team.evaluations.start, 1, against=f"{UNSAVED}#other"),
        functools.partial(team.evaluations.start, 1, against=tiny(), settings={"model.trust_remote_code": True}),
        functools.partial(
            team.pairs.start, 1, 1, settings={"pairs.teacher": f"{UNSAVED}#other", "pairs.guide": "Be kind."}
        ),
        functools.partial(team.pairs.another_round, 1, {"judge": judge}),
        functools.partial(team.prompts.start, f"{UNSAVED}#other", 1),
        functools.partial(team.rule_checks.ask, judge, [{"name": "Warm", "ask": "Is it warm?"}], ["Hello"]),
        functools.partial(team.bundles.import_run, Path("any"), trust_remote_code=True),
    ]
    with acting_as(User(name="a-member", role="member")):
        for attempt in attempts:
            with pytest.raises(ForbiddenError, match="Only an admin"):
                attempt()
    team.endpoints.add("saved", UNSAVED)
    with acting_as(User(name="a-member", role="member")):
        assert team.evaluations.start(1, against="saved#other", settings={"judge": judge}).owner == "a-member"
    forged = {"config": config({"model.chat_template": secret}), "dataset_id": 1, "warnings": []}
    client = client_for(team, "member")
    (upload,) = client.post("/_f/", files={"files": ("kept", json.dumps(forged))}).json()["files"]
    assert client.get(f"/api/v1/bundles/{upload}").status_code == 404
