// out[r] = epilogue(source[r]), or of source[index[r]]. Columns from `width` to `padded_width`
// become zero. A thread reads only the quads that it writes, so `out` may be an input.
#pragma once
#include "epilogue.cuh"

constexpr int MAP_QUADS = 2;  // that a thread handles at once

struct Map {
    Matrix source;
    const int* index;
    Matrix out;  // where only sums are wanted, its data is null
    int start;
    int rows;
    int width;
    int padded_width;
};

// Maps the quads from column `first` on, `step` apart, and leaves their results in `quads`.
template <int QUADS>
__device__ __forceinline__ void map_quads(
    const Map& map, const EpilogueOp* ops, int count, Salt salt, int row, int first, int step,
    Quad (&quads)[QUADS]) {
    const Span span{first, step, map.width};
    load_or_clear(map.source, map.index ? map.index[row] : row, span, quads);
    apply_ops(ops, count, salt, {map.start, row, span}, quads);
    if (span.column(QUADS - 1) + 4 > map.width) {
        update_all(quads, [&](float v, int q, int i) {
            return span.column(q) + i < map.width ? v : 0.0f;
        });
    }
    if (!map.out.data) return;
#pragma unroll
    for (int q = 0; q < QUADS; ++q) {
        store_quad(map.out, row, span.column(q), map.padded_width, quads[q]);
    }
}
