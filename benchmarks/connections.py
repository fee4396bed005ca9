"""What a worker moves over loopback, with and without TLS: connections [OTHER_PYTHON ...].

Two worker processes send each other a message at once, through a run's own exchange, again and
again. Other Pythons, such as one with an earlier gnndask, are timed in alternation with this one.
"""

import argparse
import asyncio
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np
from distributed import Scheduler, Security, Worker

from gnndask.cluster import internals
from gnndask.cluster.exchange import HANDLER, WorkerExchange
from gnndask.cluster.launch import keys

SIZES = {"1 kB": 1000, "100 kB": 10**5, "4 MB": 4 * 10**6, "64 MB": 64 * 10**6}
SMALL = 10**6  # bytes; below it, the time for a message is shown, and above it the rate
SECONDS = 0.4  # for each size, roughly
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def swap(exchange):
    """By size: the wall and CPU seconds in which this worker sends one message and receives one."""
    peer, found = 1 - exchange.worker, {}
    for name, size in SIZES.items():
        sent, received = np.full(size, exchange.worker + 1, np.uint8), np.zeros(size, np.uint8)
        repeats = max(3, int(SECONDS / (1e-4 + size / 2e9)))
        for count in (2, repeats):  # the first two connect, and touch the pages
            wall, cpu = time.perf_counter(), time.process_time()
            for _ in range(count):
                exchange.transfer({peer: [sent]}, {peer: [received]}).result()
        found[name] = (time.perf_counter() - wall) / repeats, (time.process_time() - cpu) / repeats
        assert (received == peer + 1).all()
    return found


def work(number, pipe, security):
    async def serve():
        options = ON_LOOPBACK | {"security": Security(**security), "memory_limit": 0}
        async with Worker(await asyncio.to_thread(pipe.recv), **options) as worker:
            pipe.send(worker.address)
            exchange = WorkerExchange(worker, "run", await asyncio.to_thread(pipe.recv))
            internals.add_handler(worker, HANDLER, lambda comm, _, at: exchange.accept(comm, at))
            await meet()
            found = await asyncio.to_thread(swap, exchange)
            await meet()
            exchange.abandon()
            return found

    async def meet():
        pipe.send(number)
        await asyncio.to_thread(pipe.recv)

    return asyncio.run(serve())


async def measure(tls):
    security = keys.security_options(*keys.new_keys()) if tls else {}
    ours, theirs = zip(multiprocessing.Pipe(), multiprocessing.Pipe(), strict=True)

    async def ask(question):
        for pipe in ours:
            pipe.send(question)
        return [await asyncio.to_thread(pipe.recv) for pipe in ours]

    options = ON_LOOPBACK | {"security": Security(**security), "dashboard": False, "port": 0}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        async with Scheduler(protocol="tls" if tls else "tcp", **options) as scheduler:
            running = [pool.submit(work, *each, security) for each in enumerate(theirs)]
            await ask({address: address for address in await ask(scheduler.address)})
            await ask("start")
            for pipe in ours:
                pipe.send("stop")
            first, second = await asyncio.gather(*map(asyncio.wrap_future, running))
    return {name: np.mean([first[name], second[name]], axis=0).tolist() for name in SIZES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", metavar="OTHER_PYTHON")
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many is shown")
    parser.add_argument("--once", choices=["TCP", "TLS"], help="measure once, and print JSON")
    args = parser.parse_args()
    if args.once:
        print(json.dumps(asyncio.run(measure(args.once == "TLS"))))
        return
    from benchmarks.workloads import print_table

    runs = {(kind, each): [] for kind in ("TCP", "TLS") for each in (sys.executable, *args.pythons)}
    for _ in range(args.rounds):
        for (kind, python), found in runs.items():
            command = python, "-P", __file__, "--once", kind
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
            if finished.returncode:
                raise SystemExit(finished.stderr)
            found.append(json.loads(finished.stdout))
    rows = []
    for (kind, python), found in runs.items():
        rows.append(row := {"Connection": kind, "Python": python})
        for name, size in SIZES.items():
            times = [median(each) for each in zip(*(one[name] for one in found), strict=True)]
            if size < SMALL:
                row[f"{name}, µs"] = "{:.0f} ({:.0f})".format(*(1e6 * each for each in times))
            else:
                row[f"{name}, GB/s"] = "{:.2f} ({:.2f})".format(*(1e-9 * size / t for t in times))
    print("Each way, with both ways busy. In brackets, by the worker's CPU time.\n")
    print_table(rows)


if __name__ == "__main__":
    main()
