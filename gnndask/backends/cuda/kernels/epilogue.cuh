// The chains of backends/epilogue.py. A chain is a kernel argument, so it is read from the
// constant bank, and every thread takes the same branch at each stage.
#pragma once
#include "dropout.cuh"
#include "matrix.cuh"

enum Code : int { ADD, MULTIPLY, RELU_GRADIENT, SCALE, SHIFT, RELU, SIGMOID, RSQRT, DROPOUT };
enum Spread : int { FULL, BATCH, PER_COLUMN, PER_ROW };
constexpr int MAX_STAGES = 12;

// Mirrored by STAGE and EPILOGUE in arguments.py.
struct Stage {
    Code code;
    Spread spread;
    float constant;
    Matrix operand;
    const int* index;
    Dropout dropout;
};

struct Epilogue {
    int count;
    Stage stages[MAX_STAGES];
};

// Where a thread's quads lie: `row` counts from the batch's first row, which is `start`.
struct Place {
    int start;
    int row;
    Span span;
};

template <int QUADS, typename Function>
__device__ __forceinline__ void update_all(Quad (&quads)[QUADS], Function function) {
#pragma unroll
    for (int q = 0; q < QUADS; ++q) {
        update(quads[q], [&](float v, int i) { return function(v, q, i); });
    }
}

// Zeros for a negative row.
template <int QUADS>
__device__ __forceinline__ void load_or_clear(
    const Matrix& matrix, int row, const Span& span, Quad (&quads)[QUADS]) {
    if (row < 0) {
        update_all(quads, [](float, int, int) { return 0.0f; });
    } else {
        load_quads(matrix, row, span, quads);
    }
}

template <int QUADS>
__device__ __forceinline__ void load_operand(
    const Stage& stage, const Place& place, Quad (&quads)[QUADS]) {
    const int row = stage.spread == PER_COLUMN ? 0
                    : stage.spread == BATCH    ? place.row
                                               : place.start + place.row;
    if (stage.spread == PER_ROW) {
        const float value = load_one(stage.operand, row * stage.operand.stride);
        update_all(quads, [&](float, int, int) { return value; });
    } else {
        load_or_clear(stage.operand, stage.index ? stage.index[row] : row, place.span, quads);
    }
}

// A thread's quads share the cost of reading the stage, and of the row's dropout key.
template <int QUADS>
__device__ __forceinline__ void apply_stage(
    const Stage& stage, Salt salt, const Place& place, Quad (&quads)[QUADS]) {
    if (stage.code <= RELU_GRADIENT) {
        Quad operand[QUADS] = {};
        load_operand(stage, place, operand);
        if (stage.code == ADD) {
            update_all(quads, [&](float v, int q, int i) { return v + operand[q].at[i]; });
        } else if (stage.code == MULTIPLY) {
            update_all(quads, [&](float v, int q, int i) { return v * operand[q].at[i]; });
        } else {
            update_all(quads, [&](float v, int q, int i) {
                return operand[q].at[i] > 0.0f ? v : 0.0f;
            });
        }
    } else if (stage.code == RELU) {
        update_all(quads, [](float v, int, int) { return v < 0.0f ? 0.0f : v; });
    } else if (stage.code == DROPOUT) {
        const Dropout& dropout = stage.dropout;
        const unsigned key = dropout_key(dropout, salt, place.start + place.row);
        update_all(quads, [&](float v, int q, int i) {
            return is_kept(dropout, key, place.span.column(q) + i) ? v * dropout.scale : 0.0f;
        });
    } else if (stage.code == SCALE) {
        update_all(quads, [&](float v, int, int) { return v * stage.constant; });
    } else if (stage.code == SHIFT) {
        update_all(quads, [&](float v, int, int) { return v + stage.constant; });
    } else if (stage.code == SIGMOID) {
        update_all(quads, [](float v, int, int) { return 1.0f / (1.0f + expf(-v)); });
    } else {
        update_all(quads, [](float v, int, int) { return rsqrtf(v); });
    }
}

template <int QUADS>
__device__ __forceinline__ void apply_stages(
    const Stage* stages, int count, Salt salt, const Place& place, Quad (&quads)[QUADS]) {
#pragma unroll 1
    for (int s = 0; s < count; ++s) apply_stage(stages[s], salt, place, quads);
}

// Stores the epilogue's result for one quad.
__device__ __forceinline__ void finish_quad(
    const Epilogue& epilogue, Salt salt, const Place& place, const Quad& quad, const Matrix& out) {
    Quad quads[1] = {quad};
    apply_stages(epilogue.stages, epilogue.count, salt, place, quads);
    store_quad(out, place.row, place.span.first, place.span.width, quads[0]);
}
