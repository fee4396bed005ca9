// Sums of messages that hold an edge's value, and their gradients, as in backends/protocol.py.
#include "edge_values.cuh"

// A lane hands round its edge's number, and each lane makes its own quad of that edge's value.
struct WithValues : Summing<4> {
    static constexpr bool WEIGHTED = true;
    const LaneContext& ctx;

    __device__ __forceinline__ explicit WithValues(const LaneContext& ctx) : ctx(ctx) {}

    __device__ __forceinline__ Numbers<2> fetch(const Side& side, int, int64 edge) const {
        return {{edge < 0 ? 0.0f : edge_weight(side, edge), __uint_as_float(unsigned(edge))}};
    }
    __device__ __forceinline__ Numbers<2> weigh(State&, const Numbers<2>& edge) const {
        return edge;
    }

    __device__ __forceinline__ Quad message(const Side& side, const float* edge, Quad x) const {
        const unsigned number = __float_as_uint(edge[1]);
        if (number == ~0u) return x;
        const Matrix projection = as_float32(ctx.job.projection);
        for_projection_rows(ctx.job, side, number, [&](int row, float factor) {
            const Quad part = load_quad(projection, row, ctx.column(), ctx.head_end());
            update(x, [&](float sum, int i) { return sum + factor * part.at[i]; });
        });
        return x;
    }

    __device__ __forceinline__ void finish(const State& state, bool) const {
        ctx.write_quad(state);
    }
};

struct SumMessages : WithValues {
    using WithValues::WithValues;

    __device__ __forceinline__ void add(
        State& state, const Side& side, const float* edge, const Quad* x) const {
        const Quad sent = message(side, edge, *x);
        update(state, [&](float sum, int i) {
            return sum + edge[0] * (ctx.job.rectified && sent.at[i] < 0.0f ? 0.0f : sent.at[i]);
        });
    }
};

struct MessageGradient : WithValues {
    const Quad x;

    __device__ __forceinline__ explicit MessageGradient(const LaneContext& ctx)
        : WithValues(ctx), x(ctx.own_quad(0)) {}

    __device__ __forceinline__ void add(
        State& state, const Side& side, const float* edge, const Quad* g) const {
        const Quad sent = ctx.job.rectified ? message(side, edge, x) : Quad{{1, 1, 1, 1}};
        update(state, [&](float sum, int i) {
            return sum + (sent.at[i] > 0.0f ? edge[0] * g->at[i] : 0.0f);
        });
    }
};

// Each lane takes every 32nd column. It adds up a message in the order of `message`, so that both
// gradients see the same signs.
__global__ void __launch_bounds__(MAX_THREADS, 4) message_projection_gradient(
    const IN_CONSTANT_BANK Neighbourhoods job, const RowTask* tasks, int task_count,
    const RowTask* pieces, int projection_rows) {
    const ProjectionWarp warp{job};
    const Side& side = job.sides[0];
    const int width = job.columns.width;
    float* const sums = warp.sums(projection_rows, width);
    warp.for_edges(tasks, task_count, pieces, [&](int row, int64 edge) {
        const float* const g = side.rows[0].at(__ldg(side.neighbours + edge), 0);
        const float* const x = warp.own(0, row);
        const float weight = edge_weight(side, edge);
        for (int column = warp.lane; column < width; column += WARP) {
            float sent = x[column];
            for_projection_rows(job, side, edge, [&](int at, float factor) {
                sent += factor * projected(job, at, column);
            });
            if (job.rectified && !(sent > 0.0f)) continue;
            const float gradient = weight * __ldg(g + column);
            for_projection_rows(job, side, edge, [&](int at, float factor) {
                sums[int64(at) * width + column] += factor * gradient;
            });
        }
    });
}
