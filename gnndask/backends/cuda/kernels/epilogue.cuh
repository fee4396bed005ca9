// The chains of backends/epilogue.py. A chain is a kernel argument, so it is read from the
// constant bank, and every thread takes the same branch at each stage.
#pragma once
#include "dropout.cuh"
#include "matrix.cuh"

enum Code : int { ADD, MULTIPLY, GATE, SCALE, SHIFT, RELU, SIGMOID, RSQRT, DROPOUT };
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

// Where a quad lies: `row` counts from the batch's first row, which is `start`.
struct Place {
    int start;
    int row;
    int column;
    int width;
};

__device__ __forceinline__ Quad load_operand(const Stage& stage, const Place& place) {
    int row = stage.spread == PER_COLUMN ? 0
              : stage.spread == BATCH    ? place.row
                                         : place.start + place.row;
    if (stage.spread == PER_ROW) {
        const float value = load_one(stage.operand, row * stage.operand.stride);
        return {{value, value, value, value}};
    }
    if (stage.index) row = stage.index[row];
    return row < 0 ? Quad{} : load_quad(stage.operand, row, place.column, place.width);
}

__device__ __forceinline__ void apply_stage(
    const Stage& stage, uint64 salt, const Place& place, Quad& quad) {
    if (stage.code <= GATE) {
        const Quad operand = load_operand(stage, place);
        if (stage.code == ADD) {
            update(quad, [&](float v, int i) { return v + operand.at[i]; });
        } else if (stage.code == MULTIPLY) {
            update(quad, [&](float v, int i) { return v * operand.at[i]; });
        } else {
            update(quad, [&](float v, int i) { return operand.at[i] > 0.0f ? v : 0.0f; });
        }
    } else if (stage.code == RELU) {
        update(quad, [](float v, int) { return v < 0.0f ? 0.0f : v; });
    } else if (stage.code == DROPOUT) {
        const unsigned key = dropout_key(stage.dropout, salt, place.start + place.row);
        update(quad, [&](float v, int i) {
            return is_kept(stage.dropout, key, place.column + i) ? v * stage.dropout.scale : 0.0f;
        });
    } else if (stage.code == SCALE) {
        update(quad, [&](float v, int) { return v * stage.constant; });
    } else if (stage.code == SHIFT) {
        update(quad, [&](float v, int) { return v + stage.constant; });
    } else if (stage.code == SIGMOID) {
        update(quad, [](float v, int) { return 1.0f / (1.0f + expf(-v)); });
    } else {
        update(quad, [](float v, int) { return rsqrtf(v); });
    }
}

__device__ __forceinline__ void apply_epilogue(
    const Epilogue& epilogue, uint64 salt, const Place& place, Quad& quad) {
#pragma unroll 1
    for (int s = 0; s < epilogue.count; ++s) apply_stage(epilogue.stages[s], salt, place, quad);
}
