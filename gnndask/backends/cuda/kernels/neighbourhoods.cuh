// A reduction over each row's edges, on one or two sides, that keeps nothing per edge.
//
// A group of lanes takes one head of one row, a tile of a quad to a lane at a time. Each lane
// fetches one edge and weighs it. The edges then go round by shuffle, and each lane adds its own
// quad of every neighbour to its state. blockIdx.y picks a few heads, so that the device sweeps the
// graph once for them and only their columns compete for the L2 cache.
//
// The pieces of long rows (see row_tasks.py) come first, and leave their lanes' states in memory.
// A row then walks its edges on each side where it is short, and elsewhere merges its pieces.
#pragma once
#include "dropout.cuh"
#include "tasks.cuh"

constexpr int IN_FLIGHT = 4;  // neighbours that a lane asks for at once; no group has fewer lanes

struct Gathered {
    const char* data;
    unsigned row_bytes;

    __device__ __forceinline__ const float* at(int row, int column) const {
        const char* const top = data + 4 * int64(column);
        return reinterpret_cast<const float*>(top + uint64(unsigned(row)) * row_bytes);
    }
};

struct Side {
    const int* neighbours;
    const RowTask* tasks;
    const RowTask* joins;
    const int* task_of_row;
    void* piece_states;  // [pieces, heads, tiles, lanes] of states
    const int* input_rows;
    Gathered rows[2];
    const float* weights;  // of the edges, as are the next two; any may be null
    const float* features;
    const int* relations;
};

struct Columns {
    int width;
    int heads;
    int head_width;  // the last head ends at `width`
    int heads_per_sweep;
    int group;
    int tiles;  // of a head
};

struct Attention {
    float slope;
    int member_heads;
    int first_head;           // among all that dropout counts
    const unsigned* numbers;  // each member's, in place of the dropout's own
    Salt salt;
    Dropout dropout;
};

struct Neighbourhoods {
    Side sides[2];
    int side_count;
    int start;
    int rows;
    Columns columns;
    Matrix own[3];
    Matrix out;
    Attention attention;
    Matrix projection;
    int feature_count;
    int rectified;
};

// What the tasks of a launch are. Rows are short or long by the first side.
enum RowTaskKind : int { PIECES, SHORT_ROWS, LONG_ROWS };

// Marks a matrix as float32, so that the compiler drops the code for bfloat16.
__device__ __forceinline__ Matrix as_float32(const Matrix& matrix) {
    return {matrix.data, matrix.stride, false, matrix.aligned};
}

// A lane's row, head and tile. A lane that is not `wanted` may read them, and writes nothing.
struct LaneContext {
    const Neighbourhoods& job;
    bool wanted;
    int row;  // of `own` and `out`
    int head;
    int lane;
    int tile;

    __device__ __forceinline__ int head_begin() const { return head * job.columns.head_width; }
    __device__ __forceinline__ int head_end() const {
        return min(head_begin() + job.columns.head_width, job.columns.width);
    }
    __device__ __forceinline__ int column() const {
        return head_begin() + 4 * (tile * job.columns.group + lane);
    }

    __device__ __forceinline__ Quad own_quad(int which) const {
        return load_quad(as_float32(job.own[which]), row, column(), head_end());
    }
    __device__ __forceinline__ float own_for_head(int which) const {
        return static_cast<const float*>(job.own[which].data)[row * job.own[which].stride + head];
    }

    __device__ __forceinline__ void write_quad(const Quad& quad) const {
        if (wanted) store_quad(as_float32(job.out), row, column(), head_end(), quad);
    }
    // Adds this tile's part to the head's number, which is in column `first_column` + head.
    __device__ __forceinline__ void write_for_head(int first_column, float part) const {
        if (!wanted || lane != 0) return;
        float* const numbers = static_cast<float*>(job.out.data) + row * job.out.stride;
        float& total = numbers[first_column + head];
        total = tile == 0 ? part : total + part;
    }
};

// The defaults of a reduction. Each also has a constructor from a LaneContext, and:
//
//   add(state, side, weights, quads)   for a neighbour's quads of the first VECTORS matrices
//   finish(state, has_edges)           which writes the result; every lane of the warp calls it
template <int STATE>
struct Summing {
    using State = Numbers<STATE>;
    static constexpr int VECTORS = 1;
    static constexpr bool WEIGHTED = false;  // whether `add` reads what `weigh` returns

    static __device__ __forceinline__ State empty() { return {}; }
    static __device__ __forceinline__ void merge(State& state, const State& other) {
        update(state, [&](float sum, int i) { return sum + other.at[i]; });
    }

    // One lane calls these for an edge. `fetch` gets the neighbour, and the edge's number or -1.
    __device__ __forceinline__ int fetch(const Side&, int, int64) const { return 0; }
    __device__ __forceinline__ Numbers<1> weigh(State&, int) const { return {}; }
};

// state = changed, if the condition holds. A branch would let the compiler delay the loads.
template <int COUNT>
__device__ __forceinline__ void keep_if(
    bool condition, Numbers<COUNT>& state, const Numbers<COUNT>& changed) {
    update(state, [&](float old, int i) { return condition ? changed.at[i] : old; });
}

// A quad of each of the side's first VECTORS matrices, for a few neighbours.
template <typename Vector, int VECTORS>
struct InFlight {
    Quad quads[IN_FLIGHT][VECTORS > 0 ? VECTORS : 1];

    // Loads the neighbours that the group's lanes hold, from `first_lane` on.
    __device__ __forceinline__ void load(
        const Side& side, int held, int first_lane, int group, int column, int columns_left) {
        if constexpr (VECTORS > 0) {
#pragma unroll
            for (int e = 0; e < IN_FLIGHT; ++e) {
                const int neighbour = __shfl_sync(WHOLE_WARP, held, first_lane + e, group);
#pragma unroll
                for (int v = 0; v < VECTORS; ++v) {
                    Vector vector;
                    vector.load(side.rows[v].at(neighbour, column), columns_left);
                    quads[e][v] = vector.quad(0);
                }
            }
        }
    }
};

template <typename Vector, typename Reduction>
__device__ __forceinline__ void walk_edges(
    const Reduction& reduction, const LaneContext& ctx, const Side& side, int64 first, int count,
    typename Reduction::State& state) {
    const int group = ctx.job.columns.group;
    const int longest = longest_in_warp(count, group);
    const int* const neighbours = side.neighbours + first;
    const auto neighbour_at = [&](int position) {
        return position < count ? __ldg(neighbours + position) : 0;
    };
    // No load of a row is conditional, so that all are issued together. A lane with no columns
    // reads the head's first, and one with no edge reads row 0: both are in the cache.
    const int column = ctx.column() < ctx.head_end() ? ctx.column() : ctx.head_begin();
    const int columns_left = ctx.head_end() - column;

    int next = neighbour_at(ctx.lane);
#pragma unroll 1
    for (int done = 0; done < longest; done += group) {
        const int held = next;
        next = neighbour_at(done + group + ctx.lane);
        const int64 edge = done + ctx.lane < count ? first + done + ctx.lane : -1;
        const auto fetched = reduction.fetch(side, held, edge);
        // The first rows are asked for before the weights wait for what was fetched.
        InFlight<Vector, Reduction::VECTORS> rows;
        rows.load(side, held, 0, group, column, columns_left);
        auto changed = state;
        const auto held_weights = reduction.weigh(changed, fetched);
        keep_if(done + ctx.lane < count, state, changed);

        if constexpr (Reduction::VECTORS > 0) {
#pragma unroll 1
            for (int k = 0;;) {
#pragma unroll
                for (int e = 0; e < IN_FLIGHT; ++e) {
                    auto weights = held_weights;
                    if constexpr (Reduction::WEIGHTED) {
                        update(weights, [&](float weight, int) {
                            return __shfl_sync(WHOLE_WARP, weight, k + e, group);
                        });
                    }
                    changed = state;
                    reduction.add(changed, side, weights.at, rows.quads[e]);
                    keep_if(done + k + e < count, state, changed);
                }
                k += IN_FLIGHT;
                if (k >= group || done + k >= longest) break;
                rows.load(side, held, k, group, column, columns_left);
            }
        }
    }
}

// Allows ptxas 80 registers, or 128 where a lane loads two vectors of each neighbour.
__device__ constexpr int blocks_at_once(int vectors) { return vectors > 1 ? 2 : 3; }

// `first_piece` is the number of the first task, where the tasks are pieces.
template <typename Reduction, typename Vector>
__global__ void __launch_bounds__(MAX_THREADS, blocks_at_once(Reduction::VECTORS))
reduce_neighbourhoods(
    const IN_CONSTANT_BANK Neighbourhoods job, const RowTask* tasks, int task_count,
    int first_piece, int kind) {
    using State = typename Reduction::State;
    const Columns& columns = job.columns;
    const int group = columns.group;
    const uint64 group_number = thread_in_grid() >> (__ffs(group) - 1);
    const int task_number = int(group_number / unsigned(columns.heads_per_sweep));
    const int in_sweep = int(group_number - uint64(task_number) * columns.heads_per_sweep);
    const int head = blockIdx.y * columns.heads_per_sweep + in_sweep;

    // Among short rows, the task of a piece has a negative target, and is passed over.
    const int target = task_number < task_count ? tasks[task_number].target : -1;
    const bool wanted =
        head < columns.heads && target >= job.start && target - job.start < job.rows;
    const int lane = threadIdx.x & (group - 1);
    LaneContext ctx{job, wanted, wanted ? target - job.start : 0, wanted ? head : 0, lane, 0};

    const int piece_stride = columns.heads * columns.tiles * group;
    const auto saved_state = [&](const Side& side, int piece) {
        const int in_piece = (ctx.head * columns.tiles + ctx.tile) * group + lane;
        return static_cast<State*>(side.piece_states) + int64(piece) * piece_stride + in_piece;
    };

#pragma unroll 1
    for (; ctx.tile < columns.tiles; ++ctx.tile) {
        const Reduction reduction(ctx);
        State state = Reduction::empty();
        bool has_edges = false;
#pragma unroll 1
        for (int s = 0; s < job.side_count; ++s) {
            const Side& side = job.sides[s];
            RowTask run{};
            bool is_long = false;
            if (wanted && s == 0) {
                is_long = kind == LONG_ROWS;
                run = tasks[task_number];
            } else if (wanted) {
                const int number = side.task_of_row[job.start + ctx.row];
                is_long = number < 0;
                run = is_long ? side.joins[~number] : side.tasks[number];
            }
            has_edges |= run.count > 0;
            if (is_long) {
                const State* piece = saved_state(side, int(run.first));
#pragma unroll 4
                for (int p = 0; p < run.count; ++p, piece += piece_stride) {
                    Reduction::merge(state, *piece);
                }
            }
            walk_edges<Vector>(reduction, ctx, side, run.first, is_long ? 0 : run.count, state);
        }

        if (kind != PIECES) {
            reduction.finish(state, has_edges);
        } else if (wanted) {
            *saved_state(job.sides[0], first_piece + task_number) = state;
        }
    }
}
