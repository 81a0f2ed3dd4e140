"""Enough of the Hugging Face Hub's HTTP interface to take an upload and serve it back, on loopback."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "1" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.large_files, self.created = {}, {}, []
        self.private = {}  # by repository; they share `files`
        self.private_by_default = False
        self.refusal = None  # the status and error code for every download
        self.cuts_downloads = False


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:0] if self.server.cuts_downloads else body)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def describe(self):
        repo = "/".join(self.path.split("?")[0].split("/")[3:5])
        if repo not in self.server.private:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        if "/tree/" in self.path:
            return self.reply([{"type": "file", "path": name, "size": 1, "oid": COMMIT} for name in self.server.files])
        return self.reply({"id": repo, "private": self.server.private[repo], "sha": COMMIT})

    def do_GET(self):
        if self.path.startswith("/api/models/"):
            return self.describe()
        if self.server.refusal:
            return self.reply({}, self.server.refusal[0], X_Error_Code=self.server.refusal[1])
        content = self.server.files.get(self.path.split("/resolve/main/")[-1].split(f"/resolve/{COMMIT}/")[-1])
        if content is None:
            return self.reply({}, 404, X_Error_Code="EntryNotFound")
        return self.reply(content, ETag=f'"{hashlib.sha256(content).hexdigest()}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET

    def do_PUT(self):
        self.server.large_files[self.path.split("/")[-1]] = self.body()
        self.reply({})

    def do_POST(self):
        hub, lines = self.server, [json.loads(line) for line in self.body().splitlines()]
        if self.path == "/api/repos/create":
            repo = f"{lines[0]['organization']}/{lines[0]['name']}"
            if repo in hub.private:
                return self.reply({"url": f"{hub.url}/{repo}"}, 409)
            hub.created.append(lines[0])
            asked = lines[0]["visibility"] == "private" if "visibility" in lines[0] else lines[0].get("private")
            hub.private[repo] = hub.private_by_default if asked is None else asked
            return self.reply({"url": f"{hub.url}/{repo}"})
        if "/preupload/" in self.path:
            modes = {f["path"]: "lfs" if f["path"].endswith(".safetensors") else "regular" for f in lines[0]["files"]}
            return self.reply(
                {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if self.path.endswith("/objects/batch"):
            objects = [
                o | {"actions": {"upload": {"href": f"{hub.url}/large/{o['oid']}"}}} for o in lines[0]["objects"]
            ]
            return self.reply({"transfer": "basic", "objects": objects})
        if "/commit/" in self.path:
            for line in lines[1:]:
                value = line["value"]
                if line["key"] == "deletedFile":
                    del hub.files[value["path"]]
                    continue
                large = line["key"] == "lfsFile"
                hub.files[value["path"]] = (
                    hub.large_files[value["oid"]] if large else base64.b64decode(value["content"])
                )
            repo = self.path.split("/api/models/")[1].split("/commit/")[0]
            return self.reply({"commitUrl": f"{hub.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})
        return self.reply({})  # the model card's validation
