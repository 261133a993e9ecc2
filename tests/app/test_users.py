import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from llm_studio import InputError, Studio
from llm_studio.records.users import User, acting_as
from llm_studio.studio.votes import LinkTarget
from tests.support.processes import Server, cli
from tests.support.tables import pairs, user, write_csv

ANA = User(name="ana", role="member")


def test_a_users_link_signs_them_in_until_it_is_revoked_and_their_work_keeps_their_name(studio, tmp_path):
    token = cli("users", "add", "ana").stdout.strip()
    assert cli("users", "list").stdout.split() == ["admin", "admin", "member", "ana"]
    assert token.encode() not in b"".join(path.read_bytes() for path in studio.home.glob("*.json*"))
    with Server(studio.home) as server, httpx.Client(base_url=server.url, trust_env=False) as ana:
        assert ana.get(f"?token={token}").status_code == 303 and token not in str(ana.cookies)
        with write_csv(tmp_path / "pairs.csv", pairs(5)).open("rb") as file:
            assert ana.post("api/v1/datasets", files={"file": file}).json()["owner"] == "ana"
        assert server.client.get("api/v1/datasets?owner=admin").json() == []
        assert ana.get("v1/models", headers={"Authorization": f"Bearer {token}"}).status_code == 200
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in ana.cookies.items())}
        with connect(f"{server.url.replace('http', 'ws', 1)}_s/", additional_headers=cookie, proxy=None) as socket:
            socket.send("+ / datasets")
            assert "ana (member)" in " ".join(iter(lambda: socket.recv(30), "{}"))
            server.client.put("api/v1/users/ana", json={"role": "viewer"}).raise_for_status()
            socket.send('@ / {"#": "datasets", "__wave_submission_name__": "clone:1", "clone:1": true}')
            with pytest.raises(ConnectionClosed):
                socket.recv(30)
        assert len(studio.datasets.list()) == 1
        assert ana.get("v1/models", headers={"Authorization": f"Bearer {token}"}).status_code == 403
        new = server.client.post("api/v1/users/ana/token").json()["token"]
        assert ana.get("api/v1/datasets").status_code == ana.get(f"?token={token}").status_code == 401
        assert ana.get(f"api/v1/users/me?token={new}").json() == {"name": "ana", "role": "viewer"}
        cli("users", "remove", "ana")
        assert ana.get("api/v1/datasets").status_code == 401
        entries = server.client.get("api/v1/activity").json()
    assert [(each["user"], each["action"]) for each in entries] == [
        ("admin", "removed the user ana"),
        ("admin", "replaced the link of ana"),
        ("admin", "changed the role of ana to viewer"),
        ("ana", "made dataset #1 pairs.csv"),
        ("admin", "added the user ana, as member"),
    ]
    (studio.home / "studio.db").unlink()
    assert Studio(studio.home).datasets.get(1).owner == "ana"


def test_a_header_names_the_user_only_when_turned_on_and_only_from_the_proxy(studio):
    def ask(server, source, *headers):
        transport = httpx.HTTPTransport(local_address=source)
        with httpx.Client(transport=transport, trust_env=False) as client:
            reply = client.get(f"{server.url}api/v1/users/me", headers=list(headers))
        return reply.json()["name"] if reply.is_success else reply.status_code

    studio.users.add("Ana@example.com")
    proxy, other, ana = "127.0.0.2", "127.0.0.1", ("X-User", "ana@example.com")
    with Server(studio.home) as server:
        assert ask(server, proxy, ana) == 401
    with Server(studio.home, "--user-header", "X-User", "--trusted-proxy", proxy) as server:
        assert ask(server, proxy, ana) == "Ana@example.com"
        assert ask(server, other, ana) == ask(server, other, ana, ("X-Forwarded-For", proxy)) == 401
        assert ask(server, proxy) == 401
        assert ask(server, proxy, ("X-User", "admin")) == ask(server, proxy, ("X-User", "stranger")) == 403
        assert ask(server, proxy, ana, ("X-User", "stranger")) == 403
        assert ask(server, proxy, ana, ("Origin", "https://elsewhere.example")) == 403
    assert "go together" in cli("serve", "--user-header", "X-User", status=2).stderr


def test_a_name_that_is_taken_or_odd_is_refused(studio):
    studio.users.add("ana")
    for name in ("admin", "ADMIN", "Ana", "you", "", "two words", "<b>"):
        with pytest.raises(InputError, match="name"):
            studio.users.add(name)


def test_drafts_themes_chats_and_votes_are_each_users_own(trained):
    trained.users.add("ana")
    trained.drafts.save("page home", {"hub": "mine"})
    trained.preferences.set_theme("dark")
    admins_chat = trained.chat_sessions.get(1)
    trained.votes.add(1, [user("Hi")], {"start": "One", "tuned": "Two"}, "start")
    with acting_as(ANA):
        assert (trained.drafts.get("page home"), trained.preferences.theme()) == ({}, "light")
        assert trained.chat_sessions.get(1) is not admins_chat
        trained.votes.add(1, [user("Hello")], {"start": "One", "tuned": "Two"}, "tuned")
        assert trained.votes.tally(1) == {"tuned": 1}
        votes = trained.votes.pool(LinkTarget(kind="votes", id=1)).votes.history
        assert [trained.votes.describe_labeller(vote.labeller) for vote in votes] == ["admin", "you"]
    assert (trained.drafts.get("page home"), trained.votes.tally(1)) == ({"hub": "mine"}, {"start": 1})


def test_a_member_owns_what_follows_their_job_and_may_change_it(studio, train_config):
    with acting_as(ANA):
        first = studio.experiments.submit_after_sft(train_config(), sft={"training": {"max_steps": 1}})
        studio.experiments.wait(first.id, 200)
        studio.jobs.wait(studio.pairs.follow_up_job(first.job_id), 200)
        (second,) = studio.experiments.next_stage(first.id)
        assert studio.experiments.set_notes(second.id, " Too terse. ").notes == "Too terse."
        assert [each.id for each in studio.experiments.list(search="terse", owner="ana")] == [second.id]
        studio.experiments.delete(second.id)
    assert {each["user"] for each in studio.activity.list()} == {"ana"}
    assert {job.owner for job in studio.jobs.list(ended=9)} == {"ana"}
