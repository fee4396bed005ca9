"""An upper bound on the host memory that links take beside the plan. A GPU has its dry run."""

import numpy as np

from gnndask.backends.protocol import Backend
from gnndask.graph.links import starting_in
from gnndask.graph.shard import Shard
from gnndask.nn.metrics import METRICS
from gnndask.runtime.job import Job
from gnndask.runtime.links.mlp_decoder import LEAST_PART
from gnndask.runtime.links.top_targets import BLOCKS

# With what sorting them holds for a while
PAIR_BYTES, HELD_OUT_BYTES, LISTED_BYTES = 128, 128, 128


def link_bytes(
    job: Job, shard: Shard, nodes: int, workers: int, backend: Backend, partitions: int = 1
) -> int:
    assert job.links and shard.links
    links, (_, negatives, pooled, uniform), own = shard.links, job.links, shard.own_edges
    table, rows, width = nodes + len(links.candidates), own.stop - own.start, job.network.classes
    examples = len(starting_in(links.directed(links.train), own.start, own.stop))
    pairs = examples * (1 if pooled else 1 + negatives)
    numbers = width * (3 * table + rows * (workers + 1))  # the table, its slabs and its gradient
    numbers += backend.threads * backend.batch_rows * (width + negatives)
    numbers += 5 * rows * width * (job.links.loss == "mse")
    parts = job.schedule.steps_per_epoch
    if decoder := job.network.decoder_parameters:
        parts += pairs // max(LEAST_PART, table)
        batch = backend.threads * max(backend.batch_rows, 1 + negatives)
        numbers += 2 * width * max(LEAST_PART, table)
        numbers += sum((2 * backend.chunks * op.width + 2 * batch) * op.rows for op in decoder)
    other = PAIR_BYTES * pairs + 16 * table * parts + 8 * links.train.size
    other += uniform * (8 * pairs + PAIR_BYTES * len(links.train))
    scored = sum(
        len(each.pairs) + len(each.negatives) + each.own_negatives.size for each in links.held_out
    )
    if labelled := links.labelled:
        held = sum(array.nbytes for array in labelled.to_arrays().values())
        count = len(starting_in(labelled.pairs, own.start, own.stop))
        other += held + count * (4 * held // len(labelled.pairs) + HELD_OUT_BYTES)
        numbers += 2 * count * job.network.outputs
        other += 16 * table * job.schedule.steps_per_epoch * partitions
    if (metric := METRICS[job.schedule.metric]).ranks_candidates:
        numbers += backend.threads * int(np.prod(BLOCKS["cpu"]))
        other += LISTED_BYTES * rows * min(metric.top, len(links.candidates))
    return backend.dtype.itemsize * numbers + other + HELD_OUT_BYTES * scored
