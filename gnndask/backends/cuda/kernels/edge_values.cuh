// An edge's value, made from its features and relation where it is used; see backends/protocol.py.
//
// The projection's gradient is a sum over all edges. Each warp adds its tasks' edges to a matrix
// of its own, and those are then added in order, so there are no atomics.
#pragma once
#include "neighbourhoods.cuh"

// Calls visit(row of the projection, its factor) for each row that makes up an edge's value.
template <typename Visit>
__device__ __forceinline__ void for_projection_rows(
    const Neighbourhoods& job, const Side& side, int64 edge, Visit visit) {
    if (side.relations) visit(job.feature_count + __ldg(side.relations + edge), 1.0f);
#pragma unroll 1
    for (int row = 0; row < job.feature_count; ++row) {
        visit(row, __ldg(side.features + edge * job.feature_count + row));
    }
}

__device__ __forceinline__ float projected(const Neighbourhoods& job, int row, int column) {
    const Matrix& matrix = job.projection;
    return __ldg(static_cast<const float*>(matrix.data) + row * matrix.stride + column);
}

__device__ __forceinline__ float edge_value(
    const Neighbourhoods& job, const Side& side, int64 edge, int column) {
    float value = 0.0f;
    for_projection_rows(job, side, edge, [&](int row, float factor) {
        value += factor * projected(job, row, column);
    });
    return value;
}

__device__ __forceinline__ float edge_weight(const Side& side, int64 edge) {
    return side.weights ? __ldg(side.weights + edge) : 1.0f;
}

// One warp's share of a side's tasks, and the matrix that it sums into.
struct ProjectionWarp {
    const Neighbourhoods& job;
    const int lane = threadIdx.x & (WARP - 1);
    const int64 number = thread_in_grid() / WARP;

    __device__ __forceinline__ float* sums(int projection_rows, int width) const {
        return static_cast<float*>(job.out.data) + number * projection_rows * width;
    }

    __device__ __forceinline__ const float* own(int which, int row) const {
        return static_cast<const float*>(job.own[which].data) + row * job.own[which].stride;
    }

    // Calls visit(row of `own`, edge) with the whole warp, for each edge of the job's rows.
    template <typename Visit>
    __device__ __forceinline__ void for_edges(
        const RowTask* tasks, int task_count, const RowTask* pieces, Visit visit) const {
        const int64 warps = int64(gridDim.x) * blockDim.x / WARP;
#pragma unroll 1
        for (int64 at = number; at < task_count; at += warps) {
            const RowTask task = tasks[at];
            const int target = task.target < 0 ? pieces[~task.target].target : task.target;
            const int row = target - job.start;
            if (row < 0 || row >= job.rows) continue;
#pragma unroll 1
            for (int64 edge = task.first; edge < task.first + task.count; ++edge) visit(row, edge);
        }
    }
};
