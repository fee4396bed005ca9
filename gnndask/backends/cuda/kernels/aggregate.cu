// out[r] = epilogue(sum of weight * input[source] over the edges of row start + r).
//
// GROUP lanes share a task, which is a row or a piece of a long one (see row_tasks.py). They load
// the task's sources together and pass them round by shuffle, and each lane sums its own columns
// in registers, in edge order. blockIdx.y picks a tile of columns, so that the device sweeps the
// graph once per tile and only that tile competes for the L2 cache.
#include "epilogue.cuh"
#include "tasks.cuh"

enum EdgeKind { UNWEIGHTED, WEIGHTED, FEATURES };

struct Edges {
    const int* sources;
    const float* weights;
    const RowTask* pieces;
    Dropout dropout;  // of FEATURES, whose rows are nodes unless they are transposed
    int transposed;
};

struct Edge {
    int source;  // negative where there is nothing to add
    float weight;
};

template <EdgeKind KIND>
__device__ __forceinline__ Edge fetch_edge(
    const Edges& edges, const RowTask& task, int position, int row, Salt salt) {
    if (position >= task.count) return {-1, 0.0f};
    // Edges are read once per tile: a streaming load leaves the cache to the input.
    Edge edge{__ldcs(edges.sources + task.first + position), 1.0f};
    if (KIND != UNWEIGHTED) edge.weight = __ldcs(edges.weights + task.first + position);
    if (KIND == FEATURES && edges.dropout.threshold > 0) {
        const int node = edges.transposed ? edge.source : row;
        const int feature = edges.transposed ? row : edge.source;
        const unsigned key = dropout_key(edges.dropout, salt, node);
        if (!is_kept(edges.dropout, key, feature)) return {-1, 0.0f};
        edge.weight *= edges.dropout.scale;
    }
    return edge;
}

// Left to itself, ptxas saves registers by waiting for one load before it issues the next. This
// allows it 64 of them, or 128 or more where the loads need it.
__device__ constexpr int resident_blocks(int loads) { return loads <= 4 ? 4 : loads <= 16 ? 2 : 1; }

// A lane holds VECTORS vectors of a row, and asks for IN_FLIGHT rows before it adds the first.
template <typename Vector, EdgeKind KIND, int GROUP, int VECTORS, int IN_FLIGHT>
__global__ void __launch_bounds__(MAX_THREADS, resident_blocks(VECTORS * IN_FLIGHT)) aggregate(
    const RowTask* tasks, int task_count, const Edges edges, const typename Vector::Element* input,
    unsigned input_row_bytes, const Matrix pieces, const Matrix out, int start, int rows,
    int width, const IN_CONSTANT_BANK Epilogue epilogue, Salt salt) {
    constexpr int COLUMNS = 4 * Vector::QUADS;
    constexpr int HELD = (IN_FLIGHT + GROUP - 1) / GROUP;  // edges that a lane fetches at once
    constexpr int FETCHED = HELD * GROUP;
    static_assert(FETCHED % IN_FLIGHT == 0, "GROUP and IN_FLIGHT are powers of two");

    const int lane = threadIdx.x % GROUP;
    const int first_column = (blockIdx.y * VECTORS * GROUP + lane) * COLUMNS;
    const int64 task_number = thread_in_grid() / GROUP;

    RowTask task{};
    int row = -1;
    if (task_number < task_count) {
        task = tasks[task_number];
        row = task.target < 0 ? edges.pieces[~task.target].target : task.target;
    }
    const bool wanted = row >= start && row - start < rows;
    if (!wanted) task.count = 0;
    const int longest = longest_in_warp(task.count, GROUP);

    Edge next[HELD];
#pragma unroll
    for (int h = 0; h < HELD; ++h) {
        next[h] = fetch_edge<KIND>(edges, task, h * GROUP + lane, row, salt);
    }

    // No load is conditional, so that all are issued together. A lane with no columns reads the
    // tile's first, and one with no edge reads row 0: both are in the cache, and neither is kept.
    const char* columns[VECTORS];
    int columns_left[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
        const int own = first_column + v * GROUP * COLUMNS;
        const int column = own < width ? own : blockIdx.y * VECTORS * GROUP * COLUMNS;
        columns[v] = reinterpret_cast<const char*>(input + column);
        columns_left[v] = width - column;
    }

    Quad sums[VECTORS][Vector::QUADS] = {};
#pragma unroll 1
    for (int done = 0; done < longest; done += FETCHED) {
        Edge held[HELD];
#pragma unroll
        for (int h = 0; h < HELD; ++h) {
            held[h] = next[h];
            next[h] = fetch_edge<KIND>(edges, task, done + FETCHED + h * GROUP + lane, row, salt);
        }
#pragma unroll 1
        for (int k = 0; k < FETCHED && done + k < longest; k += IN_FLIGHT) {
            int sources[IN_FLIGHT];
            Vector loaded[IN_FLIGHT][VECTORS];
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; ++e) {
                sources[e] = __shfl_sync(WHOLE_WARP, held[e / GROUP].source, k + e, GROUP);
            }
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; ++e) {
                const uint64 offset = uint64(unsigned(max(sources[e], 0))) * input_row_bytes;
#pragma unroll
                for (int v = 0; v < VECTORS; ++v) {
                    loaded[e][v].load(columns[v] + offset, columns_left[v]);
                }
            }
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; ++e) {
                const float weight =
                    KIND == UNWEIGHTED
                        ? 1.0f
                        : __shfl_sync(WHOLE_WARP, held[e / GROUP].weight, k + e, GROUP);
#pragma unroll
                for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
                    for (int q = 0; q < Vector::QUADS; ++q) {
                        const Quad term = loaded[e][v].quad(q);
                        update(sums[v][q], [&](float sum, int i) {
                            const float added = sum + weight * term.at[i];
                            return sources[e] < 0 ? sum : added;
                        });
                    }
                }
            }
        }
    }

    if (!wanted) return;
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
        for (int q = 0; q < Vector::QUADS; ++q) {
            const int column = first_column + v * GROUP * COLUMNS + 4 * q;
            if (column >= width) continue;
            if (task.target < 0) {
                store_quad(pieces, ~task.target, column, width, sums[v][q]);
            } else {
                const Position pos{start, row - start, {column, 0, width}};
                finish_quad(epilogue, salt, pos, sums[v][q], out);
            }
        }
    }
}

// Finishes the long rows. Here a task counts pieces, and a thread sums one quad of them in order.
__global__ void __launch_bounds__(MAX_THREADS) join_pieces(
    const RowTask* tasks, int task_count, const Matrix pieces, const Matrix out, int start,
    int width, const IN_CONSTANT_BANK Epilogue epilogue, Salt salt) {
    const int quads = (width + 3) / 4;
    const int64 task_number = thread_in_grid() / quads;
    if (task_number >= task_count) return;
    const RowTask task = tasks[task_number];
    const int column = int(thread_in_grid() % quads) * 4;

    // Rows of `pieces` are padded to whole quads, and what is summed there is never stored.
    const float* piece =
        static_cast<const float*>(pieces.data) + task.first * pieces.stride + column;
    Quad sum{};
#pragma unroll 8
    for (int p = 0; p < task.count; ++p, piece += pieces.stride) {
        Float32Vector loaded;
        loaded.load(piece, 4);
        const Quad term = loaded.quad(0);
        update(sum, [&](float s, int i) { return s + term.at[i]; });
    }
    finish_quad(epilogue, salt, {start, task.target - start, {column, 0, width}}, sum, out);
}
