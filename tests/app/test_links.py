"""A colleague's link reaches its own page, and nothing else."""

import inspect
import json
import re

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from llm_studio import InputError
from llm_studio.studio.votes import LinkTarget
from llm_studio_app import pages
from llm_studio_app.widgets.page import BasePage
from tests.support.pairing import graded_writer, make_finished_pairs
from tests.support.processes import Server, raw


def open_socket(server, path):
    return connect(f"{server.url.replace('http', 'ws', 1)}{path}_s/", proxy=None)


def send(tab, message):
    """Sends a message, and returns all that comes back before the event is answered."""
    tab.send(message)
    return " ".join(iter(lambda: tab.recv(30), "{}"))


def press(tab, name, **arguments):
    return send(tab, f"@ / {json.dumps({'__wave_submission_name__': name, name: True, **arguments})}")


def get_subclasses(cls):
    return [cls, *(found for child in cls.__subclasses__() for found in get_subclasses(child))]


def read_files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_a_link_opens_no_other_route_page_or_action_and_ends_when_it_is_revoked(trained):
    with graded_writer() as writer:
        own, other = (
            make_finished_pairs(trained, 3, writer.model("hidden-writer")),
            make_finished_pairs(trained, 9, writer.model()),
        )
    labelling = trained.links.add(LinkTarget(kind="pairs", id=own), "Ana")
    reading = trained.links.add(LinkTarget(kind="experiment", id=1), "Ben")
    with Server(trained.home) as server, httpx.Client(base_url=server.url, trust_env=False) as guest:
        paths = server.client.get("api/v1/openapi.json").json()["paths"]
        routes = [(m.upper(), re.sub(r"{\w+}", "1", path)) for path, methods in paths.items() for m in methods]
        routes = [
            *(route for route in routes if route[1] != "/healthz"),
            ("POST", "/_f/"),
            ("GET", "/api/v1/openapi.json"),
        ]
        before = read_files(trained.home)
        for secret in (labelling, reading):
            assert "set-cookie" not in guest.get(f"shared/{secret}/").raise_for_status().headers
            for method, path in routes:
                assert raw(server, method, f"{path}?token={secret}", authorization=f"Bearer {secret}") == 401
                for prefix in (
                    f"/shared/{secret}",
                    f"/shared/{secret}/../..",
                    f"/shared/{secret}/%2e%2e/%2e%2e",
                    "/shared",
                ):
                    assert raw(server, method, prefix + path) in (404, 405), prefix + path
        for path in ("", f"shared/{reading}/", "shared/guessed/", f"shared/{labelling}/x/"):
            with pytest.raises(InvalidStatus):
                open_socket(server, path)
        assert guest.get(f"shared/{reading}/").text == trained.results.html(1)

        with open_socket(server, f"shared/{labelling}/") as tab:
            shown = send(tab, "+ / #settings")
            assert "Votes of Ana: 0. Labelled in all: 0 of 3 pairs" in shown
            for location in ("settings", "experiment/1/config", f"pairs/{other}/label", f"pairs/{own}", "queue"):
                shown += send(tab, f"@ / {json.dumps({'#': location})}")
            assert pages.SettingsPage in get_subclasses(BasePage)
            actions = {
                name[3:]
                for page in get_subclasses(BasePage)
                for name, _ in inspect.getmembers(page)
                if name[:3] == "on_"
            }
            for name in sorted(actions):
                shown += "".join(press(tab, button) for button in (name, f"{name}:1", f"{name}:dark", "confirm"))
            foreign = trained.votes.pool(LinkTarget(kind="pairs", id=other)).candidate_pairs[-1].key
            shown += press(tab, f"vote:left,{foreign}")
            assert len(actions) > 50 and read_files(trained.home) == before
            hidden = (str(trained.home), "hidden-writer", "pairs.csv", "of 9 pairs", "Settings", labelling)
            assert [words for words in hidden if words in shown] == []

            vote = re.findall(r"vote:left,\w+", shown)[-1]
            next_vote = re.findall(r"vote:left,\w+", press(tab, vote))[-1]
            trained.links.revoke(trained.links.find(labelling).id)
            assert "does not work any more" in press(tab, next_vote)
        assert trained.pairs.summary(own)["votes"] == {"Ana": 1}
        assert guest.get(f"shared/{labelling}/").status_code == 404
        trained.experiments.delete(1)
        gone = guest.get(f"shared/{reading}/")
        assert gone.status_code == 404 and str(trained.home) not in gone.text
    assert not any(reading.encode() in content for content in before.values())


@pytest.mark.parametrize("name", [" ", "You", "the owner"])
def test_a_colleague_needs_a_name_of_their_own(studio, name):
    with pytest.raises(InputError, match="colleague's"):
        studio.links.add(LinkTarget(kind="pairs", id=1), name)


def test_a_link_dies_with_its_target_and_no_id_is_used_again(studio):
    with graded_writer() as writer:
        first = make_finished_pairs(studio, 2, writer.model())
        secret = studio.links.add(LinkTarget(kind="pairs", id=first), "Ana")
        dataset = studio.datasets.add_example()
        studio.jobs.delete(first)
        studio.datasets.delete(dataset.id)
        assert studio.links.find(secret) is None and not studio.links.all()
        (studio.home / "studio.db").unlink()
        assert studio.datasets.add_example().id > dataset.id
        assert make_finished_pairs(studio, 2, writer.model()) > first
        studio.jobs.delete(first + 1)
        studio.disk.free()
        for name in ("studio.db", "last_ids.json"):  # An earlier release may have given the id out again.
            (studio.home / name).unlink()
        assert make_finished_pairs(studio, 2, writer.model()) == first and studio.links.find(secret) is None


def test_a_correction_that_is_too_long_is_refused_and_kept_nowhere(studio):
    with graded_writer() as writer:
        secret = studio.links.add(LinkTarget(kind="pairs", id=make_finished_pairs(studio, 2, writer.model())), "Ana")
    with Server(studio.home) as server, open_socket(server, f"shared/{secret}/") as tab:
        press(tab, re.search(r"edit:left,\w+", send(tab, "+ / {}"))[0])
        for text, is_kept in (("https://example.com/?q=1 has it", True), ("long " * 20_000, False)):
            tab.send(f"~{json.dumps({'correction': text})}")
            press(tab, "close")
            assert (text in "".join(file.read_text() for file in studio.home.glob("drafts/*"))) == is_kept
        assert "1 to 50,000 characters" in press(tab, "correction_go")
