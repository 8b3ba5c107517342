"""Runs the service on the loopback address, talks to it, and watches what it holds."""

import collections
import http.client
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import time

Reply = collections.namedtuple("Reply", "status body headers")
Usage = collections.namedtuple("Usage", "processes descriptors megabytes files")

# Only what has gone wrong takes this many seconds.
PATIENCE = 120


def wait_for(what, condition, seconds=PATIENCE):
    """`what` may be a function, so that it can describe the end."""
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, f"waited in vain for {what() if callable(what) else what}"
        time.sleep(0.02)


class Service:
    """A context manager. Each setting becomes a variable: `workers=2` is INGEST_WORKERS."""

    def __init__(self, program, **settings):
        self.home = tempfile.TemporaryDirectory()
        self.folders, self.log = (pathlib.Path(self.home.name, name) for name in ("folders", "log"))
        self.folders.mkdir()
        variables = {f"INGEST_{name.upper()}": str(value) for name, value in settings.items()}
        variables.update(INGEST_PORT="0", TMPDIR=str(self.folders))
        with self.log.open("w") as log:
            self.process = subprocess.Popen([program], env=variables, stdout=subprocess.PIPE, stderr=log)
        greeting = self.process.stdout.readline().decode()
        assert greeting.startswith("listening on http://127.0.0.1:"), greeting + self.log.read_text()
        self.address = ("127.0.0.1", int(greeting.rsplit(":", 1)[1]))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        if failure:
            print("The end of its log:", *self.log.read_text().splitlines()[-15:], sep="\n")
        self.home.cleanup()

    def request(self, method, path, body=None):
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        try:
            connection.request(method, path, body)
            response = connection.getresponse()
            return Reply(response.status, response.read(), response.headers)
        finally:
            connection.close()

    def upload(self, tenant, archive):
        return self.request("POST", f"/{tenant}/archives", archive)

    def stats(self, tenant):
        reply = self.request("GET", f"/{tenant}/stats")
        assert reply.status == 200, reply
        return json.loads(reply.body)

    def connect(self, first_bytes):
        """For clients that do what no library would."""
        client = socket.create_connection(self.address, PATIENCE)
        client.sendall(first_bytes)
        return client

    def begin_upload(self, tenant, archive, withheld=0):
        head = f"POST /{tenant}/archives HTTP/1.1\r\nHost: x\r\nContent-Length: {len(archive)}\r\n\r\n"
        return self.connect(head.encode() + archive[: len(archive) - withheld])

    def family(self):
        """The fields of /proc/ID/stat from the state on, for the service and all its descendants."""
        everyone = {}
        for name in filter(str.isdigit, os.listdir("/proc")):
            try:
                everyone[name] = pathlib.Path("/proc", name, "stat").read_text().rsplit(")", 1)[1].split()
            except (OSError, IndexError):
                pass
        members = [str(self.process.pid)]
        for parent in members:
            members += [name for name, fields in everyone.items() if fields[1] == parent]
        return {name: everyone[name] for name in members}

    def processor_seconds(self):
        """That of the whole family, with the members that have ended."""
        ticks = sum(int(field) for fields in self.family().values() for field in fields[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def usage(self):
        """The descriptors are the host's, since only root may look at a worker's."""
        family, host = self.family(), pathlib.Path("/proc", str(self.process.pid))
        return Usage(
            processes=len(family),
            descriptors=len(os.listdir(host / "fd")),
            megabytes=sum(int(fields[21]) for fields in family.values()) * os.sysconf("SC_PAGE_SIZE") >> 20,
            files=len(os.listdir(self.folders)),
        )


def reply_to(client):
    with client:
        response = http.client.HTTPResponse(client)
        response.begin()
        return Reply(response.status, response.read(), response.headers)
