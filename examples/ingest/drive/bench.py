"""The service's throughput with a fresh guest for each request, against itself without a sandbox.

    bench.py PROGRAM [--quick] [ARCHIVE...]

`.ci/service figures` builds it and runs this. docs/service.md has the method.
"""

import argparse
import gzip
import os
import pathlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from service import Service
from uploads import pdf, zip_of

MANUALS = [
    "/usr/share/doc/fontconfig/fontconfig-user.pdf.gz",
    "/usr/share/doc/shared-mime-info/shared-mime-info-spec.pdf",
]
WORKERS = len(os.sched_getaffinity(0))
CLIENTS = 2 * WORKERS


def manuals():
    read = lambda path: (gzip.open if path.endswith(".gz") else open)(path, "rb").read()
    return zip_of({pathlib.Path(path).name.removesuffix(".gz"): read(path) for path in MANUALS})


def invoices():
    def invoice(number):
        lines = (f"{row} x article {number * 997 + row}, delivered in March, at {row * 7}.50 EUR" for row in range(40))
        return pdf("\n".join(lines))

    return zip_of({f"invoice-{number}.pdf": invoice(number) for number in range(5)})


def load(service, archive, answer, seconds):
    """Returns the requests in a second, and the processor time of each in the service and in the clients."""

    def client(_):
        for count in range(1, 1 << 62):
            reply = service.upload("bench", archive)
            assert (reply.status, reply.body) == (200, answer), (reply.status, reply.body[:300])
            if time.monotonic() > start + seconds:
                return count

    theirs, ours, start = service.processor_seconds(), time.process_time(), time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as clients:
        count = sum(clients.map(client, range(CLIENTS)))
    elapsed, ours = time.monotonic() - start, time.process_time() - ours
    # A guest's time is counted once it has been reaped.
    time.sleep(0.05)
    return count / elapsed, (service.processor_seconds() - theirs) / count, ours / count


def compare(services, title, archive, rounds, seconds):
    first = services["off"].upload("bench", archive)
    assert first.status == 200, first.body
    results = {name: [] for name in services}
    for service in services.values():
        load(service, archive, first.body, seconds / 4)
    for turn in range(rounds):
        for name in list(services)[:: -1 if turn % 2 else 1]:
            results[name].append(load(services[name], archive, first.body, seconds))
    for name, runs in results.items():
        rate, theirs, ours = map(statistics.median, zip(*runs))
        ratios = [run[0] / plain[0] for run, plain in zip(runs, results["off"])]
        low, ratio, high = statistics.quantiles(ratios)
        ratio = "" if name == "off" else f"{ratio:.2f} ±{(high - low) / 2:.2f}"
        print(f"| {title}, {len(archive) / 1024:.0f} KiB | {name} | {rate:.1f} | {ratio} |", end=" ")
        print(f"{theirs * 1000:.1f} ms | {ours * 1000:.1f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("program")
    parser.add_argument("--quick", action="store_true", help="only see that it works")
    parser.add_argument("archives", nargs="*", type=pathlib.Path, help="uploads of your own")
    options = parser.parse_intermixed_args()
    uploads = {path.name: path.read_bytes() for path in options.archives}
    if not uploads:
        uploads = {} if options.quick else {"two manuals": manuals(), "five invoices": invoices()}
        uploads["one line"] = zip_of({"x.pdf": pdf("One line")})
    has_keys = "ospke" in pathlib.Path("/proc/cpuinfo").read_text().split()
    settings = dict(workers=WORKERS, queue=CLIENTS, seconds=60)
    with ExitStack() as stack:
        services = {
            name: stack.enter_context(Service(options.program, sandbox=name, **settings))
            for name in ["off", "process"] + ["mpk"] * has_keys
        }
        print(f"| Upload, from {CLIENTS} clients | Sandbox | Requests a second | ÷ off | Service's CPU | Client's CPU |")
        print("|---|---|--:|--:|--:|--:|")
        for title, archive in uploads.items():
            compare(services, title, archive, *((2, 0.2) if options.quick else (9, 2)))


main()
