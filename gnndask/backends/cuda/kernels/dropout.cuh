// The hash of backends/dropout.py.
#pragma once
#include "matrix.cuh"

// In device memory, so that a launch's arguments are the same in every pass.
using Salt = const uint64*;

struct Dropout {
    const int* input_rows;
    unsigned number;
    unsigned threshold;
    float scale;  // 1 / (1 - rate)
};

__device__ __forceinline__ unsigned node_key(Salt salt, unsigned number, int input_row) {
    uint64 x = __ldg(salt) + (uint64(number) << 32 | unsigned(input_row));
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return unsigned((x ^ x >> 31) >> 32);
}

__device__ __forceinline__ unsigned dropout_key(const Dropout& dropout, Salt salt, int64 node) {
    return node_key(salt, dropout.number, dropout.input_rows[node]);
}

__device__ __forceinline__ unsigned mix_in(unsigned key, int column) {
    unsigned x = key + unsigned(column) * 0x9e3779b9u;
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

__device__ __forceinline__ bool is_kept(const Dropout& dropout, unsigned key, int column) {
    return mix_in(key, column) >= dropout.threshold;
}
