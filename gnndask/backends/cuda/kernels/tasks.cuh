// What the kernels that follow edges share: their tasks, and their loads of a neighbour's row.
#pragma once
#include "matrix.cuh"

struct alignas(16) RowTask {
    int64 first;
    int count;
    int target;  // a row, or ~piece
};

// The most edges that any of the warp's groups has. They keep in step, and since tasks are sorted
// by length, few lanes idle for long.
__device__ __forceinline__ int longest_in_warp(int count, int group) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(WHOLE_WARP, count);  // which the compiler knows to be uniform
#else
    for (int step = group; step < WARP; step <<= 1) {
        count = max(count, __shfl_xor_sync(WHOLE_WARP, count, step));
    }
    return count;
#endif
}

// Sixteen bytes of a row, as they are loaded, in each of the three forms that the input takes.
struct Float32Vector {
    using Element = float;
    static constexpr int QUADS = 1;
    float4 values;

    __device__ __forceinline__ void load(const void* from, int) {
        values = __ldg(static_cast<const float4*>(from));
    }
    __device__ __forceinline__ Quad quad(int) const { return as_quad(values); }
};

struct Bfloat16Vector {
    using Element = bfloat16;
    static constexpr int QUADS = 2;
    uint4 pairs;

    __device__ __forceinline__ void load(const void* from, int) {
        pairs = __ldg(static_cast<const uint4*>(from));
    }
    __device__ __forceinline__ Quad quad(int which) const {
        return as_quad(which ? uint2{pairs.z, pairs.w} : uint2{pairs.x, pairs.y});
    }
};

// For rows that are not padded or not aligned, such as a weight matrix's.
struct RaggedVector {
    using Element = float;
    static constexpr int QUADS = 1;
    Quad values;

    __device__ __forceinline__ void load(const void* from, int columns_left) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            values.at[i] = __ldg(static_cast<const float*>(from) + min(i, columns_left - 1));
        }
    }
    __device__ __forceinline__ Quad quad(int) const { return values; }
};
