import io
import re
import zipfile

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.processes import TOKEN, Server, raw, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served")) as running:
        yield running


def test_every_route_but_the_health_check_needs_the_token(server):
    described = server.client.get("api/v1/openapi.json").json()["paths"]
    routes = [
        (method.upper(), re.sub(r"{\w+}", "1", path))
        for path, methods in described.items()
        for method in methods
        if path != "/healthz"
    ]
    for method, path in [
        *routes,
        ("GET", "/"),
        ("POST", "/_f/"),
        ("GET", "/favicon.ico"),
        ("GET", "/api/v1/openapi.json"),
        ("GET", "/healthz/../"),
    ]:
        assert (
            raw(server, method, path),
            raw(server, method, f"{path}?token=wrong", authorization="Bearer wrong"),
        ) == (401, 401), path
    assert len(routes) > 15 and raw(server, "GET", "/healthz") == 200
    assert server.url.startswith("http://127.0.0.1:")


def test_the_link_sets_a_cookie_and_leaves_the_address_bar(server):
    with httpx.Client(trust_env=False) as browser:
        first = browser.get(server.link)
        assert (first.status_code, first.headers["location"]) == (303, "/")
        assert (
            "HttpOnly" in first.headers["set-cookie"]
            and "SameSite" in first.headers["set-cookie"]
            and TOKEN not in first.headers["set-cookie"]
        )
        assert "default-src 'self'" in browser.get(server.url).headers["content-security-policy"]


@pytest.mark.parametrize(
    ("token", "origin", "status"), [("wrong", None, 401), (TOKEN, "http://127.0.0.1:1", 403), (TOKEN, "null", 403)]
)
def test_the_socket_and_the_api_refuse_strangers_and_other_origins(server, token, origin, status):
    with pytest.raises(InvalidStatus) as refusal:
        connect(
            server.url.replace("http", "ws") + "_s/",
            origin=origin,
            additional_headers={"Authorization": f"Bearer {token}"},
            proxy=None,
        )
    assert refusal.value.response.status_code == status
    assert (
        raw(
            server,
            "POST",
            "/api/v1/experiments/1/stop",
            authorization=f"Bearer {token}",
            **({"origin": origin} if origin else {}),
        )
        == status
    )


@pytest.mark.parametrize(
    "path",
    [
        "/../__init__.py",
        "/%2e%2e/__init__.py",
        "/api/v1/datasets/..%2f..%2fstudio.db/download",
        "/api/v1/experiments/-1/download",
        "/api/v1/experiments/" + "9" * 30,
        "/api/v1/experiments/1/download?format=../..",
    ],
)
def test_no_id_or_file_name_reaches_outside(server, path):
    assert raw(server, "GET", path, authorization=f"Bearer {TOKEN}") in (404, 422)


def test_an_upload_past_the_limit_is_refused_before_it_is_read(server):
    assert raw(server, "POST", "/_f/", authorization=f"Bearer {TOKEN}", content_length=str(2**31)) == 413


def test_the_api_uploads_queues_stops_resumes_and_downloads(server, pairs_file, tiny):
    api = server.client
    refused = api.post("api/v1/datasets", files={"file": ("t.csv", b"x,y\n1,2\n")})
    assert refused.status_code == 400 and "No column was found" in refused.json()["detail"]
    dataset = api.post(
        "api/v1/datasets",
        files={"file": ("t.csv", pairs_file.read_bytes())},
        data={"reading": '{"columns": {"answer": "chosen"}}'},
    ).json()
    config = {
        "name": 'a"\r\nX-Evil: 1',
        "model": {"name": tiny()},
        "training": {"max_steps": 100, "batch_size": 2},
        "evaluation": {"samples": 0},
    }
    queued = api.post("api/v1/experiments", json={"dataset_id": dataset["id"], "config": config})
    route = f"api/v1/experiments/{queued.json()['id']}"
    until(lambda: api.get(route).json()["progress"].get("step"))
    for verb, status in (("stop", "stopped"), ("resume", "finished")):
        api.post(f"{route}/{verb}").raise_for_status()
        assert (
            until(lambda: (now := api.get(route).json()["status"]) not in ("queued", "running") and now, pause=0.2)
            == status
        )
    assert [line["step"] for line in api.get(f"{route}/metrics?after_step=98").json()] == [99, 100, 100]
    download = api.get(f"{route}/download")
    assert download.headers["content-disposition"] == 'attachment; filename="a-x-evil-1-adapter.zip"'
    assert zipfile.ZipFile(io.BytesIO(download.content)).testzip() is None
    assert [api.delete(route).status_code, api.get(route).status_code] == [204, 404]
