// The chains of backends/epilogue.py. A chain is a kernel argument, so it is read from the
// constant bank, and every thread takes the same branch at each op.
#pragma once
#include "dropout.cuh"
#include "matrix.cuh"

enum Code : int { ADD, MULTIPLY, RELU_GRADIENT, SCALE, SHIFT, RELU, SIGMOID, RSQRT, DROPOUT };
enum Spread : int { FULL, BATCH, PER_COLUMN, PER_ROW };
constexpr int MAX_EPILOGUE_OPS = 12;

struct EpilogueOp {
    Code code;
    Spread spread;
    float constant;
    Matrix operand;
    const int* index;
    Dropout dropout;
};

struct Epilogue {
    int count;
    EpilogueOp ops[MAX_EPILOGUE_OPS];
};

// Where a thread's quads lie: `row` counts from the batch's first row, which is `start`.
struct Position {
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

// Loads a row's quads, or zeros for a negative row.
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
    const EpilogueOp& op, const Position& pos, Quad (&quads)[QUADS]) {
    const int row = op.spread == PER_COLUMN ? 0
                    : op.spread == BATCH    ? pos.row
                                            : pos.start + pos.row;
    if (op.spread == PER_ROW) {
        const float value = load_one(op.operand, row * op.operand.stride);
        update_all(quads, [&](float, int, int) { return value; });
    } else {
        load_or_clear(op.operand, op.index ? op.index[row] : row, pos.span, quads);
    }
}

// Applies one op to all of a thread's quads, so that it and the dropout key are read once.
template <int QUADS>
__device__ __forceinline__ void apply_op(
    const EpilogueOp& op, Salt salt, const Position& pos, Quad (&quads)[QUADS]) {
    if (op.code <= RELU_GRADIENT) {
        Quad operand[QUADS] = {};
        load_operand(op, pos, operand);
        if (op.code == ADD) {
            update_all(quads, [&](float v, int q, int i) { return v + operand[q].at[i]; });
        } else if (op.code == MULTIPLY) {
            update_all(quads, [&](float v, int q, int i) { return v * operand[q].at[i]; });
        } else {
            update_all(quads, [&](float v, int q, int i) {
                return operand[q].at[i] > 0.0f ? v : 0.0f;
            });
        }
    } else if (op.code == RELU) {
        update_all(quads, [](float v, int, int) { return v < 0.0f ? 0.0f : v; });
    } else if (op.code == DROPOUT) {
        const Dropout& dropout = op.dropout;
        const unsigned key = dropout_key(dropout, salt, pos.start + pos.row);
        update_all(quads, [&](float v, int q, int i) {
            return is_kept(dropout, key, pos.span.column(q) + i) ? v * dropout.scale : 0.0f;
        });
    } else if (op.code == SCALE) {
        update_all(quads, [&](float v, int, int) { return v * op.constant; });
    } else if (op.code == SHIFT) {
        update_all(quads, [&](float v, int, int) { return v + op.constant; });
    } else if (op.code == SIGMOID) {
        update_all(quads, [](float v, int, int) { return 1.0f / (1.0f + expf(-v)); });
    } else {
        update_all(quads, [](float v, int, int) { return rsqrtf(v); });
    }
}

template <int QUADS>
__device__ __forceinline__ void apply_ops(
    const EpilogueOp* ops, int count, Salt salt, const Position& pos, Quad (&quads)[QUADS]) {
#pragma unroll 1
    for (int s = 0; s < count; ++s) apply_op(ops[s], salt, pos, quads);
}

// Stores the epilogue's result for one quad.
__device__ __forceinline__ void finish_quad(
    const Epilogue& epilogue, Salt salt, const Position& pos, const Quad& quad, const Matrix& out) {
    Quad quads[1] = {quad};
    apply_ops(epilogue.ops, epilogue.count, salt, pos, quads);
    store_quad(out, pos.row, pos.span.first, pos.span.width, quads[0]);
}
