"""The memory that a worker will need for a plan."""

from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.sparse import issparse

from gnndask.backends.protocol import Backend
from gnndask.graph.shard import Shard, mapping_of
from gnndask.nn import ops
from gnndask.nn.value import ALL_NODES
from gnndask.plan.kernel_ops import NeighbourReduce
from gnndask.plan.memory import Extent, bytes_of, map_memory, relation_scratch_shapes
from gnndask.plan.plan import Phase, Plan
from gnndask.runtime.job import Job
from gnndask.runtime.links.memory import link_bytes
from gnndask.runtime.local_graph import LocalGraph

if TYPE_CHECKING:
    from gnndask.backends.cuda.backend import CudaBackend

NODE_BYTES = 48  # labels, splits, scales and the lists of which nodes are in which set
SELECTION_BYTES, SELECTED_COPIES = 64, 3  # of indices, and of the features, for each edge
STATE_COPIES = 3  # of the weights and moments: on the device, coming in, and going out
OTHER_COPIES = 2  # of the weights alone: their gradient, and the model that was last saved
PREDICTING_COPIES = 4  # of a table: the model's, the flat array, the worker's part and the device's


@dataclass(frozen=True)
class Footprint:
    """A worker's peak memory in bytes, by what holds it."""

    activations: int
    features: int
    edges: int
    other: int

    @property
    def total(self) -> int:
        return self.activations + self.features + self.edges + self.other


def footprint(job: Job, plan: Plan, local_graph: LocalGraph, backend: Backend) -> Footprint:
    if plan.request.device == "cuda":
        from gnndask.runtime.dry_run import dry_run

        return Footprint(**dry_run(job, plan, local_graph, cast("CudaBackend", backend)))
    extent, shard = local_graph.extent(plan, backend, backend.dtype.itemsize), local_graph.shard
    memory = map_memory(plan, extent)
    other = state_bytes(job, plan, extent) + memory.batch_bytes * backend.threads
    other += NODE_BYTES * len(shard.labels)
    if job.links and shard.links:
        other += link_bytes(
            job,
            shard,
            plan.request.graph.nodes,
            plan.request.workers,
            backend,
            len(extent.cuts[ALL_NODES]) - 1,
        )
    if shard.targets is not None:
        other += 2 * shard.targets.nbytes  # all, and the training nodes'
    for result, buffer in plan.results.items():
        copied = result.kind == "output"  # to the caller
        if copied or (result.kind == "loss" and plan.request.handed_gradient):
            other += bytes_of(replace(buffer, storage="stored"), plan, extent)
    edges = _edge_bytes(local_graph, backend) + _attribute_bytes(plan, local_graph, backend)
    other += extent.itemsize * sum(map(prod, relation_scratch_shapes(plan, extent)))

    features = shard.features
    given = {b for b in plan.buffers if isinstance(b.op, ops.Features) and b.storage == "given"}
    as_they_are = {ops.Features(features.shape[1])} if shard.feature_scales is None else set()
    held = in_memory = unmapped_feature_bytes(shard)
    held += sum(bytes_of(b, plan, extent) for b in given if not (in_memory and b.op in as_they_are))
    if issparse(features):
        products = (step.op for step in plan.steps if isinstance(step.op, ops.FeatureMatMul))
        held += 8 * features.size * len({(op.features, op.transposed) for op in products})
    moments = [Footprint(memory.stored_bytes, held, edges, other)]

    in_place = {buffer.op for buffer in given} <= as_they_are
    late = (s for stage in plan.stages if stage.phase is not Phase.CONSTANTS for s in stage.steps)
    read_late = any(given.intersection(step.inputs) for step in late)
    if in_place and not read_late and mapping_of(features) is not None:
        # The features' pages are let go once the constants have been made from them.
        steps = (s for stage in plan.stages if stage.phase is Phase.CONSTANTS for s in stage.steps)
        made = sum(
            bytes_of(s.output, plan, extent) for s in steps if s.output.storage != "offloaded"
        )
        early = min(memory.stored_bytes, made)
        moments = [Footprint(early, held, edges, other), replace(moments[0], features=0)]
    selecting = edges + _mapped_edge_bytes(shard, plan) + _selection_bytes(shard, plan)
    moments.append(Footprint(0, 0, selecting, other))
    return max(moments, key=lambda moment: moment.total)


def state_bytes(job: Job, plan: Plan, extent: Extent) -> int:
    """Host memory for the weights, best weights and moments, and all copies of them."""
    layout, slots = plan.parameters.of_worker(extent.count), job.optimizer.slots
    tables = sum(op.rows * op.width for op in layout.parameters.values() if op.nodes)
    copies = (2 + slots) * STATE_COPIES + OTHER_COPIES + (job.schedule.passes > 1)
    # Tables travel an array at a time. A lone worker may be the client, which holds two backups.
    table_copies = copies + slots if plan.request.workers == 1 else copies - (2 + slots)
    if not plan.trains:  # to be scored, they are also set up as the best weights, with moments
        table_copies = PREDICTING_COPIES + (2 + slots) * plan.request.evaluate
    return 4 * ((layout.size - tables) * copies + tables * table_copies)


def unmapped_feature_bytes(shard: Shard) -> int:
    """Dense features that the process holds already, whatever the plan."""
    features = shard.features
    return features.nbytes if isinstance(features, np.ndarray) and not mapping_of(features) else 0


def _edge_bytes(local_graph: LocalGraph, backend: Backend) -> int:
    held = sum(
        backend.edge_bytes(len(part.offsets) - 1, len(part.neighbours), part.weights is not None)
        for part in local_graph.adjacencies
    )
    return held or local_graph.shard.own_edges.incoming.neighbours.nbytes


def _attribute_bytes(plan: Plan, local_graph: LocalGraph, backend: Backend) -> int:
    """The relations and features of the selected edges, and their lists split by relation."""
    total = 0
    incoming = ((route.edges, halo.incoming) for route, halo in local_graph.halos.items())
    for edge_set, lists in (*local_graph.edges.items(), *incoming):
        if edge_set.view.relations is not None:
            total += 4 * (1 + edge_set.view.features) * len(lists.neighbours)
    reductions = (step.op for step in plan.steps if isinstance(step.op, NeighbourReduce))
    for edge_set, route in {
        (r.edges, r.route) for r in reductions if isinstance(r.op, ops.ByRelation)
    }:
        if edge_set in local_graph.edges:
            sides = [local_graph.lists(each) for each in (edge_set, route) if each]
            edges = sum(len(side.neighbours) for side in sides)
            rows = min(edges, len(edge_set.view.relations or ()) * len(sides[0].offsets))
            total += 4 * rows + backend.edge_bytes(len(sides) * rows, edges, weighted=True)
    return total


def _selection_bytes(shard: Shard, plan: Plan) -> int:
    """The copies of a multigraph's lists that are held while one view of them is made."""
    graph = (shard.edges if plan.groups else shard.own_edges).multigraph
    views = [each.view for each in plan.edge_sets if each.view.relations is not None]
    if graph is None or not views:
        return 0
    edges = max(len(side.neighbours) for side in (graph.incoming, graph.outgoing))
    return edges * (SELECTION_BYTES + 4 * SELECTED_COPIES * max(view.features for view in views))


def _mapped_edge_bytes(shard: Shard, plan: Plan) -> int:
    """The bytes of the store that are mapped while the edges are selected."""
    block = shard.edges if plan.groups else shard.own_edges
    arrays = [array for side in block.sides.values() for array in vars(side).values()]
    return sum(array.nbytes for array in arrays if mapping_of(array) is not None)
