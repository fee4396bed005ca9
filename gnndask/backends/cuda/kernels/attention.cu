// The attention kernels of backends/protocol.py, in its notation.
//
// A gradient sums g[v] . z[u] over edges, with weights that do not depend on it. So each lane sums
// its own quad's part of the products, and the lanes meet once for a row and not once for an edge.
#include "edge_values.cuh"

__device__ __forceinline__ float dot(const Quad& a, const Quad& b) {
    return a.at[0] * b.at[0] + a.at[1] * b.at[1] + a.at[2] * b.at[2] + a.at[3] * b.at[3];
}

// One head's scores and dropout. `own_key` is the own node's dropout key if it is the edges'
// target, and its row in the input if it is their source.
template <bool OWN_IS_TARGET>
struct Head {
    const Attention& how;
    unsigned number = 0;
    unsigned own_key = 0;
    int within_member = 0;

    __device__ __forceinline__ explicit Head(const LaneContext& ctx) : how(ctx.job.attention) {
        if (!drops()) return;
        const int head = how.first_head + ctx.head;
        number = how.numbers[head / how.member_heads];
        within_member = head % how.member_heads;
        const int input_row = how.dropout.input_rows[ctx.job.start + ctx.row];
        own_key = OWN_IS_TARGET ? node_key(how.salt, number, input_row) : input_row;
    }

    __device__ __forceinline__ bool drops() const { return how.dropout.threshold > 0; }

    __device__ __forceinline__ int input_row(const Side& side, int neighbour) const {
        return drops() ? __ldg(side.input_rows + neighbour) : 0;
    }

    __device__ __forceinline__ float mask(int input_row) const {
        if (!drops()) return 1.0f;
        const unsigned edge_key = OWN_IS_TARGET
                                      ? mix_in(own_key, input_row)
                                      : mix_in(node_key(how.salt, number, input_row), own_key);
        return is_kept(how.dropout, edge_key, within_member) ? how.dropout.scale : 0.0f;
    }

    // As a maximum, the product cannot be fused into a later sum, so every kernel rounds e alike.
    __device__ __forceinline__ float leaky(float score) const {
        return fmaxf(score, how.slope * score);
    }
    __device__ __forceinline__ float leaky_slope(float score) const {
        return score > 0.0f ? 1.0f : how.slope;
    }
};

// log(sum of exp(e)). The state is the largest e so far, and the sum of exp(e - largest).
struct Statistics : Summing<2> {
    static constexpr int VECTORS = 0;
    const LaneContext& ctx;
    const Head<true> head;
    const float t;

    __device__ __forceinline__ explicit Statistics(const LaneContext& ctx)
        : ctx(ctx), head(ctx), t(ctx.own_for_head(0)) {}

    static __device__ __forceinline__ State empty() { return {{LOWEST_FLOAT, 0.0f}}; }

    static __device__ __forceinline__ void merge(State& state, const State& other) {
        const bool rises = other.at[0] > state.at[0];
        const float high = rises ? other.at[1] : state.at[1];
        const float low = rises ? state.at[1] : other.at[1];
        const float sum = high + low * expf(-fabsf(other.at[0] - state.at[0]));
        state = {{fmaxf(state.at[0], other.at[0]), sum}};
    }

    __device__ __forceinline__ float fetch(const Side& side, int u, int64) const {
        return __ldg(side.rows[0].at(u, ctx.head));
    }

    __device__ __forceinline__ Numbers<1> weigh(State& state, float s) const {
        merge(state, {{head.leaky(s + t), 1.0f}});
        return {};
    }

    __device__ __forceinline__ void finish(State state, bool has_edges) const {
        for (int step = ctx.job.columns.group >> 1; step > 0; step >>= 1) {
            State other = state;
            update(other, [&](float own, int) { return __shfl_xor_sync(WHOLE_WARP, own, step); });
            merge(state, other);
        }
        ctx.write_for_head(0, has_edges ? state.at[0] + logf(state.at[1]) : 0.0f);
    }
};

// What the two kernels over in-edges share.
template <int STATE>
struct AtTarget : Summing<STATE> {
    struct Fetched {
        float score;  // s
        int input_row;
    };

    const LaneContext& ctx;
    const Head<true> head;
    const float t;
    const float statistic;

    __device__ __forceinline__ explicit AtTarget(const LaneContext& ctx)
        : ctx(ctx), head(ctx), t(ctx.own_for_head(0)), statistic(ctx.own_for_head(1)) {}

    __device__ __forceinline__ Fetched fetch(const Side& side, int u, int64) const {
        return {__ldg(side.rows[1].at(u, ctx.head)), head.input_row(side, u)};
    }

    __device__ __forceinline__ float alpha(const Fetched& edge) const {
        return expf(head.leaky(edge.score + t) - statistic);
    }
};

struct Attend : AtTarget<4> {
    static constexpr bool WEIGHTED = true;
    using AtTarget::AtTarget;

    __device__ __forceinline__ Numbers<1> weigh(State&, const Fetched& edge) const {
        return {{alpha(edge) * head.mask(edge.input_row)}};
    }

    __device__ __forceinline__ void add(
        State& state, const Side&, const float* weights, const Quad* z) const {
        update(state, [&](float sum, int i) { return sum + weights[0] * z->at[i]; });
    }

    __device__ __forceinline__ void finish(const State& state, bool) const {
        ctx.write_quad(state);
    }
};

// The gradient of t is SLOPED_D - D * SLOPED_ALPHA, where sloped terms are multiplied by leaky'.
struct TargetGradient : AtTarget<3> {
    enum { D, SLOPED_D, SLOPED_ALPHA };
    static constexpr bool WEIGHTED = true;
    const Quad g;

    __device__ __forceinline__ explicit TargetGradient(const LaneContext& ctx)
        : AtTarget(ctx), g(ctx.own_quad(2)) {}

    __device__ __forceinline__ Numbers<2> weigh(State& state, const Fetched& edge) const {
        const float share = alpha(edge), slope = head.leaky_slope(edge.score + t);
        const float kept = share * head.mask(edge.input_row);
        state.at[SLOPED_ALPHA] += share * slope;
        return {{kept, kept * slope}};
    }

    __device__ __forceinline__ void add(
        State& state, const Side&, const float* weights, const Quad* z) const {
        const float product = dot(g, *z);
        state.at[D] += weights[0] * product;
        state.at[SLOPED_D] += weights[1] * product;
    }

    __device__ __forceinline__ void finish(State state, bool) const {
        update(state, [&](float part, int) { return group_sum(part, ctx.job.columns.group); });
        ctx.write_for_head(0, state.at[SLOPED_D] - state.at[D] * state.at[SLOPED_ALPHA]);
        ctx.write_for_head(ctx.job.columns.heads, state.at[D]);
    }
};

// The state is a quad of the gradient of z, and then this lane's part of that of s.
struct SourceGradient : Summing<5> {
    struct Fetched {
        float score;  // t
        float statistic;
        float d;
        int input_row;
    };

    static constexpr bool WEIGHTED = true;
    static constexpr int S = 4;
    const LaneContext& ctx;
    const Head<false> head;
    const Quad z;
    const float s;

    __device__ __forceinline__ explicit SourceGradient(const LaneContext& ctx)
        : ctx(ctx), head(ctx), z(ctx.own_quad(0)), s(ctx.own_for_head(1)) {}

    __device__ __forceinline__ Fetched fetch(const Side& side, int v, int64) const {
        const float* const t = side.rows[1].at(v, ctx.head);
        const int heads = ctx.job.columns.heads;
        return {__ldg(t), __ldg(t + heads), __ldg(t + 2 * heads), head.input_row(side, v)};
    }

    __device__ __forceinline__ Numbers<2> weigh(State& state, const Fetched& edge) const {
        const float share = expf(head.leaky(s + edge.score) - edge.statistic);
        const float slope = head.leaky_slope(s + edge.score), kept = share * head.mask(edge.input_row);
        if (ctx.tile == 0) state.at[S] -= share * slope * edge.d;
        return {{kept, kept * slope}};
    }

    __device__ __forceinline__ void add(
        State& state, const Side&, const float* weights, const Quad* g) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) state.at[i] += weights[0] * g->at[i];
        state.at[S] += weights[1] * dot(z, *g);
    }

    __device__ __forceinline__ void finish(const State& state, bool) const {
        const Columns& columns = ctx.job.columns;
        ctx.write_quad({{state.at[0], state.at[1], state.at[2], state.at[3]}});
        ctx.write_for_head(columns.width, group_sum(state.at[S], columns.group));
    }
};

// The same for edges with a value or a weight. Apart, so that plain ones keep their registers.
struct ValuedStatistics : Statistics {
    using Statistics::Statistics;

    __device__ __forceinline__ float fetch(const Side& side, int u, int64 edge) const {
        const float value = edge < 0 ? 0.0f : edge_value(ctx.job, side, edge, ctx.head);
        return Statistics::fetch(side, u, edge) + value;
    }
};

template <typename Plain>
struct Valued : Plain {
    using Plain::Plain;

    struct Weighted {
        typename Plain::Fetched plain;
        float weight;
    };

    __device__ __forceinline__ Weighted fetch(const Side& side, int neighbour, int64 edge) const {
        Weighted found{Plain::fetch(side, neighbour, edge), 0.0f};
        if (edge >= 0) {
            found.plain.score += edge_value(this->ctx.job, side, edge, this->ctx.head);
            found.weight = edge_weight(side, edge);
        }
        return found;
    }

    __device__ __forceinline__ auto weigh(
        typename Plain::State& state, const Weighted& edge) const {
        auto weights = Plain::weigh(state, edge.plain);
        update(weights, [&](float weight, int) { return weight * edge.weight; });
        return weights;
    }
};

struct ValuedAttend : Valued<Attend> {
    using Valued::Valued;
};
struct ValuedTargetGradient : Valued<TargetGradient> {
    using Valued::Valued;
};
struct ValuedSourceGradient : Valued<SourceGradient> {
    using Valued::Valued;
};

// The warp takes each head's dot product together, and then each lane adds to its own rows.
__global__ void __launch_bounds__(MAX_THREADS) attend_projection_gradient(
    const IN_CONSTANT_BANK Neighbourhoods job, const RowTask* tasks, int task_count,
    const RowTask* pieces, int projection_rows) {
    const ProjectionWarp warp{job};
    const Side& side = job.sides[0];
    const int heads = job.columns.heads, width = job.columns.head_width;
    float* const sums = warp.sums(projection_rows, heads);
    warp.for_edges(tasks, task_count, pieces, [&](int row, int64 edge) {
        const int u = __ldg(side.neighbours + edge);
        const float* const own = warp.own(0, row);
        const float* const g = warp.own(1, row);
#pragma unroll 1
        for (int h = 0; h < heads; ++h) {
            float product = 0.0f;
            for (int column = h * width + warp.lane; column < (h + 1) * width; column += WARP) {
                product += g[column] * __ldg(side.rows[0].at(u, column));
            }
            product = group_sum(product, WARP);
            const Head<true> head(LaneContext{job, true, row, h, warp.lane, 0});
            const float s = __ldg(side.rows[1].at(u, h));
            const float score = s + edge_value(job, side, edge, h) + own[h];
            const float share = expf(head.leaky(score) - own[heads + h]) * head.leaky_slope(score);
            const float kept = head.mask(head.input_row(side, u)) * edge_weight(side, edge);
            const float gradient = share * (kept * product - own[2 * heads + h]);
            for_projection_rows(job, side, edge, [&](int at, float factor) {
                if (at % WARP == warp.lane) sums[int64(at) * heads + h] += factor * gradient;
            });
        }
    });
}
