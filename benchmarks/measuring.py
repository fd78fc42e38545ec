"""Clocks that our jobs and the peer's share. Each job runs in a process of its own, so that its memory is its own."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

BATCH_SIZE = 16


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def training_rate(train: Callable[[], object], batches_read: Callable[[], int] | None = None) -> float:
    """Rows a second from the end of the first optimiser step to the end of the last: no loading, no saving.

    By default, each step is of one batch.
    """
    ends: list[tuple[float, int]] = []

    def note_end(*_: object) -> None:
        ends.append((now(), batches_read() if batches_read else len(ends)))

    with register_optimizer_step_post_hook(note_end):
        train()
    (start, before), (end, after) = ends[0], ends[-1]
    return BATCH_SIZE * (after - before) / (end - start)


def scoring_rate(predict: Callable[[list[Any]], object], rows: list[Any]) -> float:
    """Rows a second, after a batch of other rows to warm up."""
    predict(rows[:BATCH_SIZE])
    return len(rows[BATCH_SIZE:]) / seconds(lambda: predict(rows[BATCH_SIZE:]))


def run_job(*jobs: Callable[..., dict[str, float]]) -> None:
    """Run the job that the command line names, with its JSON arguments, and print its figures."""
    figures = {job.__name__: job for job in jobs}[sys.argv[1]](**json.loads(sys.argv[2]))
    unit = 1 if sys.platform == "darwin" else 1024
    figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    if torch.cuda.is_available():
        figures["peak_gpu_gb"] = torch.cuda.max_memory_allocated() / 1e9
    print(f"\n{json.dumps(figures)}")
