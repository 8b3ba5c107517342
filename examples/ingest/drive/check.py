"""Drives the service with good and bad clients. `.ci/service` builds it and runs this.

    check.py PROGRAM process|mpk [--small]

PROGRAM has the feature `bugs`. --small is for an emulated machine.
"""

import base64
import itertools
import json
import pathlib
import signal
import struct
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import cases
from service import PATIENCE, Service, reply_to, wait_for
from uploads import endless_pdf, pdf, zip_of

PROGRAM, BACKEND, *options = sys.argv[1:]
SMALL = options == ["--small"]
WORKERS, QUEUE, MAX_TENANTS = 2, 2, 8
CROWD = 10 * (WORKERS + QUEUE)
HANG = zip_of({"secret.pdf": pdf("The secret"), "endless.pdf": endless_pdf()})

threads = ThreadPoolExecutor(2 * CROWD)
start = time.monotonic()


def step(title):
    print(f"{BACKEND}: [{time.monotonic() - start:.0f}s] {title}", flush=True)


def assert_refused(reply, status, words, title=""):
    assert reply.status == status, (title, reply.status, reply.body[:300])
    error = json.loads(reply.body)["error"]
    assert words in error and " at 0x" not in error, (title, error)
    assert (status == 503) == ("Retry-After" in reply.headers)


def assert_drawn(thumbnail):
    """It is a PNG of an A4 page, with something on it."""
    png = base64.b64decode(thumbnail)
    assert png.startswith(b"\x89PNG") and struct.unpack(">II", png[16:24]) == (181, 256)
    rows = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
    assert len(set(rows)) > 10, "the thumbnail is blank"


class Good:
    """An upload, with the answer of the service without a sandbox."""

    def __init__(self, plain, title, archive, pages):
        reply = plain.upload("plain", archive)
        assert reply.status == 200, (title, reply.body)
        documents = json.loads(reply.body)["documents"]
        assert [(it["name"], it["pages"]) for it in documents] == list(pages.items()), (title, documents)
        for document in documents:
            assert_drawn(document["thumbnail"])
        self.title, self.archive, self.answer = title, archive, reply.body

    def check(self, reply):
        assert (reply.status, reply.body) == (200, self.answer), (self.title, reply.status, reply.body[:300])

    def send(self, service, tenant):
        self.check(service.upload(tenant, self.archive))


def letter(plain, number):
    """All have the same name, and each its own text."""
    text = f"Only for client {number}"
    return Good(plain, text, zip_of({"letter.pdf": pdf(text)}), {"letter.pdf": [text]})


def wait_until_idle(service, tenant):
    wait_for(f"{tenant} to be idle", lambda: service.stats(tenant)["busy"] == 0)


def bad_uploads(service):
    outside = pathlib.Path(service.home.name, "outside")
    outside.mkdir()
    (outside / "secret.pdf").write_bytes(pdf("The secret"))
    for title, (archive, words) in cases.bad(outside, SMALL).items():
        assert_refused(service.upload("bob", archive), 422, words, title)
    assert [path.name for path in outside.iterdir()] == ["secret.pdf"]

    # More than make `HostileCode` replace its template.
    crashes = 2 if SMALL else 20
    for _ in range(crashes):
        assert_refused(service.upload("bob", zip_of({"crash.pdf": b""})), 500, "crash.pdf: the parser crashed")
    assert service.stats("bob")["memory_faults"] == crashes

    too_large = bytes((16 << 20) + 1)
    assert_refused(service.upload("bob", too_large), 413, "larger than 16 MiB")
    if not SMALL:
        assert_refused(service.upload("bob", iter([too_large])), 413, "larger than 16 MiB", "in chunks")
    for name in "..%2Fbob", "Bob", "b" * 33, "b%0Ab":
        assert_refused(service.upload(name, zip_of({})), 400, "a tenant's name", name)
    with service.connect(b"\0 is not HTTP\r\n\r\n") as client:
        assert reply_to(client).status == 400


def snoop(service, plain):
    """A parser that is tricked into reading the file of a request that is under way."""
    wait_for("the secret", lambda: any(service.folders.glob("*/files/endless.pdf")))
    (secret,) = service.folders.glob("*/files/secret.pdf")
    archive = zip_of({"snoop.pdf": str(secret)})
    assert b"The secret" in plain.upload("bob", archive).body, "the trick does not even work outside"
    for tenant in "alice", "bob":
        assert_refused(service.upload(tenant, archive), 422, "Permission denied")


def good_beside_bad(service, plain, goods):
    # These last until the deadline. The stalled clients outnumber the guests and the queue.
    hang = threads.submit(service.upload, "alice", HANG)
    stalled = [service.begin_upload("bob", goods[0].archive, withheld=9) for _ in range(2 * (WORKERS + QUEUE))]
    stalled += [service.connect(b"POST /bob/arch"), service.connect(b"")]
    deaf = service.begin_upload("bob", goods[0].archive)
    service.begin_upload("bob", goods[0].archive, withheld=9).close()
    snoop(service, plain)

    bad = threads.submit(bad_uploads, service)
    for sent, (good, tenant) in enumerate(itertools.cycle(itertools.product(goods, ["alice", "bob"]))):
        if bad.done() and sent >= 2 * len(goods):
            break
        good.send(service, tenant)
    bad.result()

    assert_refused(hang.result(), 504, "endless.pdf: not done by the deadline")
    assert service.stats("alice")["timeouts"] == 1
    assert [reply_to(client).status for client in stalled] == [408] * len(stalled)
    return deaf


def full_queue(service, letters):
    """With every guest busy, exactly those that fit the queue stay. A client that leaves frees its guest."""
    before = service.stats("bob")
    wait_until_idle(service, "bob")
    hangs = [service.begin_upload("bob", HANG) for _ in range(WORKERS)]
    wait_for("busy guests", lambda: service.stats("bob")["busy"] == WORKERS)
    sent = [threads.submit(service.upload, "bob", it.archive) for it in letters]
    wait_for("the refusals", lambda: sum(it.done() for it in sent) >= CROWD - QUEUE)
    assert service.stats("bob")["queued"] == QUEUE
    letters[0].send(service, "alice")
    waiting = [not it.done() for it in sent]
    for client in hangs:
        client.close()
    for good, reply, has_waited in zip(letters, sent, waiting):
        if has_waited:
            good.check(reply.result())
        else:
            assert_refused(reply.result(), 503, "too many uploads")
    after = service.stats("bob")
    assert (after["shed"] - before["shed"], after["timeouts"]) == (CROWD - QUEUE, before["timeouts"]), after


def crowd(service, letters, tenants, rounds):
    """Each client gets its own answer, or is told to come back."""

    def client(good, tenant):
        reply = service.upload(tenant, good.archive)
        if reply.status == 503:
            assert_refused(reply, 503, "too many")
        else:
            good.check(reply)
        return reply.status

    statuses = list(threads.map(client, letters * rounds, itertools.cycle(tenants)))
    assert 200 in statuses
    step(f"{statuses.count(200)} answered and {statuses.count(503)} shed")


def leavers(service):
    """Clients that leave at each point of the work, also while their folder is being filled."""
    archive = zip_of({f"{n}/x.txt": b"x" for n in range(300)} | {"endless.pdf": endless_pdf()})
    for milliseconds in range(0, 100, 20 if SMALL else 2):
        with service.begin_upload("bob", archive):
            time.sleep(milliseconds / 1000 * (20 if SMALL else 1))


def assert_returns_to(service, before):
    def has_returned():
        now = service.usage()
        # The allocators keep some of what is freed.
        return now.megabytes <= before.megabytes + 32 and all(
            getattr(now, count) <= getattr(before, count) for count in ("processes", "descriptors", "files")
        )

    wait_for(lambda: f"{before}, but it has {service.usage()}", has_returned)
    step(f"back from {before} to {service.usage()}")


def settled_usage(service):
    """Guests end a little after their answers."""
    last = None
    while (now := service.usage()) != last or now.files:
        last = now
        time.sleep(0.5)
    return now


def many_tenants(service, letters):
    """A new tenant takes the place of an idle one, and of no other."""
    names = [f"tenant-{number}" for number in range(3 * MAX_TENANTS)]
    for name in names[:MAX_TENANTS]:
        letters[0].send(service, name)
    before = settled_usage(service)
    hangs = [service.begin_upload(name, HANG) for name in names[:MAX_TENANTS]]
    wait_for("busy tenants", lambda: all(service.stats(name)["busy"] for name in names[:MAX_TENANTS]))
    assert_refused(service.upload("late", letters[0].archive), 503, "too many tenants")
    for client in hangs:
        client.close()
    for name in names[:MAX_TENANTS]:
        wait_until_idle(service, name)
    crowd(service, letters, names, 1)
    for name in names[-MAX_TENANTS:]:
        letters[0].send(service, name)
    assert service.request("GET", f"/{names[0]}/stats").status == 404
    assert_returns_to(service, before)


def stop(service):
    """Even in the middle of a request, it leaves nothing."""
    with service.begin_upload("bob", HANG):
        wait_for("the work to start", lambda: any(service.folders.glob("*/files/endless.pdf")))
        family = service.family()
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(PATIENCE) == 0
    assert not any(service.folders.iterdir())
    wait_for("its processes to end", lambda: not any(map(is_running, family)))


def is_running(process):
    try:
        return ") Z " not in pathlib.Path("/proc", process, "stat").read_text()
    except OSError:
        return False


def start_tenant(service, tenant, good):
    while (reply := service.upload(tenant, good.archive)).status == 503:
        assert_refused(reply, 503, "still starting")
    good.check(reply)


def check(service, plain, goods, letters):
    step("starting the tenants")
    for tenant in "alice", "bob":
        start_tenant(service, tenant, letters[0])
    crowd(service, letters, ["alice", "bob"], 1)
    before = settled_usage(service)

    step("good uploads beside bad ones")
    with good_beside_bad(service, plain, goods):
        step("ten times its capacity")
        full_queue(service, letters)
        crowd(service, letters, ["alice", "bob"], 1 if SMALL else 10)
        step("clients that leave")
        leavers(service)
        assert_returns_to(service, before)

    if not SMALL:
        step("more tenants than places")
        many_tenants(service, letters)
    stop(service)

    log = service.log.read_text()
    assert f"backend={BACKEND}" in log.replace('"', "")
    assert 'tenant="bob"}: sandgate: call faulted' in log, "a fault is not logged with its request"
    assert "\nFORGED" not in log and "\x1b" not in log
    assert " ERROR " not in log, [line for line in log.splitlines() if " ERROR " in line]


def main():
    with Service(PROGRAM, sandbox="off") as plain:
        step("the answers without a sandbox")
        begun = time.monotonic()
        goods = [Good(plain, title, *case) for title, case in cases.good().items()]
        # So that only a hang meets the deadline, however slow the machine is.
        seconds = min(max(10, round(8 * (time.monotonic() - begun))), PATIENCE // 2)
        letters = [letter(plain, number) for number in range(4 if SMALL else CROWD)]
        with Service(PROGRAM, sandbox=BACKEND, workers=WORKERS, queue=QUEUE, seconds=seconds) as service:
            check(service, plain, goods, letters * (CROWD // len(letters)))
    step(f"passed, with a deadline of {seconds} s")


main()
