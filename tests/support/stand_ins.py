"""Local stand-ins for the Hugging Face Hub and for an OpenAI-compatible judge."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

COMMIT = "a" * 40


class BurstServer(ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, a burst of connections can be reset.


class StandIn:
    def __enter__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, reply, headers = owner.reply(
                    self.command, unquote(self.path.partition("?")[0]), self.headers, body
                )
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(data), "Content-Type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else data)

            do_GET = do_HEAD = do_POST = answer

            def log_message(self, *_):
                pass

        self.server = BurstServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # A client that timed out has hung up.
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def environment(self, folder):
        """Makes this server the Hub."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(folder),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }


class HubStandIn(StandIn):
    TOKEN = "hf_standinsecret"

    def __init__(self):
        self.files = {}  # By repository, such as "datasets/owner/name", then by path.
        self.private = {}

    def reply(self, method, path, headers, body):
        allowed = headers.get("authorization") == f"Bearer {self.TOKEN}"
        if "/gated/" in path and not allowed:
            return 401, {}, {"X-Error-Code": "GatedRepo"}
        if (match := re.match(r"/api/(?:models/)?(.+)/tree/", path)) and match[1] in self.files:
            return (
                200,
                [
                    {"type": "file", "path": name, "size": len(data), "oid": COMMIT}
                    for name, data in self.files[match[1]].items()
                ],
                {},
            )
        if (match := re.match(r"/(.+)/resolve/\w+/(.+)", path)) and match[1] in self.files:
            if (data := self.files[match[1]].get(match[2])) is None:
                return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            return 200, data, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest()}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if method == "POST":
            return self._write(path, body) if allowed else (401, {}, {})
        if (name := path.removeprefix("/api/models/")) in self.private:
            return 200, {"id": name, "private": self.private[name]}, {}
        return 404, {}, {"X-Error-Code": "RepoNotFound"}

    def _write(self, path, body):
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            self.files.setdefault(name, {})
            self.private.setdefault(name, bool(request.get("private")) or request.get("visibility") == "private")
            return 200, {"url": f"{self.url}/{name}"}, {}
        if "/preupload/" in path:
            return (
                200,
                {
                    "files": [
                        {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False}
                        for f in json.loads(body)["files"]
                    ]
                },
                {},
            )
        name = re.match(r"/api/models/(.+)/commit/", path)[1]
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                self.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del self.files[name][line["value"]["path"]]
        return 200, {"commitUrl": f"{self.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT}, {}


class FaultyStandIn(StandIn):
    """Answers everything with one status; with None, it takes each request and never answers."""

    def __init__(self, status):
        self.status, self.asked, self.closed = status, threading.Event(), threading.Event()

    def __exit__(self, *_):
        self.closed.set()
        super().__exit__()

    def reply(self, method, path, headers, body):
        self.asked.set()
        if self.status is None:
            self.closed.wait()
        return self.status or 500, {}, {}


class Raw(NamedTuple):
    """A response as it is sent."""

    body: object
    status: int = 200
    headers: dict = {}


def completion(finish_reason="stop", **message):
    return Raw({"choices": [{"message": message, "finish_reason": finish_reason}]})


def stream(*chunks, done=True):
    events = [*map(json.dumps, chunks), *(["[DONE]"] if done else [])]
    return Raw("".join(f"data: {each}\n\n" for each in events).encode(), 200, {"Content-Type": "text/event-stream"})


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


class EndpointStandIn(StandIn):
    """`answer` gets a request, and returns a reply's text, an HTTP status or a `Raw`. A text that ends in … was cut."""

    def __init__(self, answer):
        self.answer, self.requests, self.headers = answer, [], []

    def reply(self, method, path, headers, body):
        assert path == "/v1/chat/completions"
        self.requests.append(request := json.loads(body))
        self.headers.append(headers)
        if isinstance(reply := self.answer(request), int):
            reply = Raw({"error": {"message": f"No: {headers['authorization']}"}}, reply)
        elif isinstance(reply, str) and request.get("stream"):
            reply = stream(
                delta(content=reply[:3]), delta("length" if reply.endswith("…") else "stop", content=reply[3:])
            )
        elif isinstance(reply, str):
            reply = completion("length" if reply.endswith("…") else "stop", content=reply)
        return reply.status, reply.body, reply.headers

    def model(self, name="writer"):
        return f"{self.url}/v1#{name}"


class WriterStandIn(EndpointStandIn):
    """`write` gets the last message's text, and how many of its other answers have been asked for before."""

    def __init__(self, write):
        seeds, lock = {}, threading.Lock()

        def answer(request):
            with lock:
                known = seeds.setdefault(json.dumps(request["messages"]), [])
                if request.get("seed") not in known:
                    known.append(request.get("seed"))
            return write(request["messages"][-1]["content"], known.index(request.get("seed")))

        super().__init__(answer)


class JudgeStandIn(EndpointStandIn):
    """`decide` gets the two answers in place of the request."""

    def __init__(self, decide):
        pattern = re.compile(r"<answer_[ab]>\n(.*?)\n</answer_[ab]>", re.DOTALL)
        super().__init__(lambda request: decide(*pattern.findall(request["messages"][0]["content"])))

    def settings(self, **more):
        return {"kind": "endpoint", "url": f"{self.url}/v1", "model": "stand-in", **more}


def preferring(is_good):
    """A judge's `decide`, which reasons first."""

    def decide(first, second):
        verdict = "tie" if is_good(first) == is_good(second) else "A" if is_good(first) > is_good(second) else "B"
        return json.dumps({"reason": "I weighed both.", "verdict": verdict})

    return decide
