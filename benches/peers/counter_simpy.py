"""W closed-loop workers make R requests: read one of K rows, think 2 ms, write n+1.

Usage: counter_simpy.py naive|pessimistic|occ W K R [SEED]

Times are in ms. A statement's round trip is exponential with mean 1; it takes effect
halfway. Delays with no effect between them are merged into one timeout.
"""

import gc
import random
import sys
from collections import defaultdict
from collections.abc import Generator

import simpy

THINK = 2.0

Process = Generator[simpy.Event, object, None]


def simulate(
    strategy: str, workers: int, rows: int, requests: int, seed: int
) -> tuple[int, int, list[float]]:
    """The lost updates, the retries and the sorted latencies."""
    env = simpy.Environment()
    wait = env.timeout
    rng = random.Random(seed)
    exp = rng.expovariate  # exp(2) is half a round trip
    n, version = [0] * rows, [0] * rows
    locks: dict[int, simpy.Resource] = defaultdict(lambda: simpy.Resource(env))  # FIFO
    latencies: list[float] = []
    started = retries = 0

    def naive(k: int) -> Process:
        read, write = exp(2), exp(2)
        yield wait(read)
        seen = n[k]
        yield wait(read + THINK + write)
        n[k] = seen + 1
        yield wait(write)

    def pessimistic(k: int) -> Process:
        begin, read, write, commit = exp(2), exp(2), exp(2), exp(2)
        yield wait(2 * begin + read)
        held = locks[k].request()
        yield held
        seen = n[k]
        yield wait(read + THINK + write)
        n[k] = seen + 1
        yield wait(write + commit)
        locks[k].release(held)
        yield wait(commit)

    def occ(k: int) -> Process:
        nonlocal retries
        write = 0.0
        while True:
            read = exp(2)
            yield wait(write + read)  # includes the reply to a failed update
            seen, seen_version = n[k], version[k]
            write = exp(2)
            yield wait(read + THINK + write)
            if version[k] == seen_version:
                n[k], version[k] = seen + 1, seen_version + 1
                break
            retries += 1
        yield wait(write)

    request = {"naive": naive, "pessimistic": pessimistic, "occ": occ}[strategy]

    def worker() -> Process:
        nonlocal started
        while started < requests:
            started += 1
            start = env.now
            yield from request(rng.randrange(rows))
            latencies.append(env.now - start)

    for _ in range(workers):
        env.process(worker())
    env.run()
    return requests - sum(n), retries, sorted(latencies)


if __name__ == "__main__":
    strategy, (w, k, r) = sys.argv[1], map(int, sys.argv[2:5])
    seed = int(sys.argv[5]) if len(sys.argv) > 5 else 1
    gc.disable()  # the cycle collector would keep rescanning live processes
    lost, retries, latencies = simulate(strategy, w, k, r, seed)
    p50, p99 = latencies[r // 2], latencies[r * 99 // 100]
    print(f"lost={lost} retries={retries} p50_ms={p50:.2f} p99_ms={p99:.2f}")
