// The largest value among a row's neighbours, and its gradient, as in backends/protocol.py.
#include "neighbourhoods.cuh"

struct Maximum : Summing<4> {
    const LaneContext& ctx;

    __device__ __forceinline__ explicit Maximum(const LaneContext& ctx) : ctx(ctx) {}

    static __device__ __forceinline__ State empty() {
        return {{minus_infinity(), minus_infinity(), minus_infinity(), minus_infinity()}};
    }

    // Not fmaxf, which passes over NaN.
    static __device__ __forceinline__ void merge(State& state, const State& other) {
        update(state, [&](float largest, int i) {
            const float x = other.at[i];
            return x > largest || x != x ? x : largest;
        });
    }

    __device__ __forceinline__ void add(
        State& state, const Side&, const float*, const Quad* x) const {
        merge(state, *x);
    }

    __device__ __forceinline__ void finish(const State& state, bool has_edges) const {
        ctx.write_quad(has_edges ? state : Quad{});
    }
};

struct ShareAmongTies : Summing<4> {
    const LaneContext& ctx;
    const Quad maxima;

    __device__ __forceinline__ explicit ShareAmongTies(const LaneContext& ctx)
        : ctx(ctx), maxima(ctx.own_quad(0)) {}

    __device__ __forceinline__ void add(
        State& ties, const Side&, const float*, const Quad* x) const {
        update(ties, [&](float count, int i) { return count + (x->at[i] == maxima.at[i]); });
    }

    __device__ __forceinline__ void finish(const State& ties, bool) const {
        Quad shares = ctx.own_quad(1);
        update(shares, [&](float g, int i) { return ties.at[i] > 0.0f ? g / ties.at[i] : 0.0f; });
        ctx.write_quad(shares);
    }
};

struct MaximumGradient : Summing<4> {
    static constexpr int VECTORS = 2;
    const LaneContext& ctx;
    const Quad x;

    __device__ __forceinline__ explicit MaximumGradient(const LaneContext& ctx)
        : ctx(ctx), x(ctx.own_quad(0)) {}

    __device__ __forceinline__ void add(
        State& state, const Side&, const float*, const Quad* rows) const {
        const Quad &maxima = rows[0], &shares = rows[1];
        update(state, [&](float sum, int i) {
            return sum + (maxima.at[i] == x.at[i] ? shares.at[i] : 0.0f);
        });
    }

    __device__ __forceinline__ void finish(const State& state, bool) const {
        ctx.write_quad(state);
    }
};
