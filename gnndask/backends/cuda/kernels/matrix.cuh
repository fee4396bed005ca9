// Row-major matrices of float32 or bfloat16, read and written four columns at a time.
#pragma once

using int64 = long long;
using uint64 = unsigned long long;
using bfloat16 = unsigned short;

constexpr int WARP = 32;
constexpr int MAX_THREADS = 256;  // in a block

// Every shuffle is made by the whole warp: masks that differ within a warp run one after another.
constexpr unsigned WHOLE_WARP = 0xffffffffu;

// Forbids a copy of the argument in each thread's local memory when it is indexed at run time.
#if __CUDA_ARCH__ >= 700
#define IN_CONSTANT_BANK __grid_constant__
#else
#define IN_CONSTANT_BANK
#endif

constexpr float LOWEST_FLOAT = -3.40282347e38f;

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xff800000u); }

// A few floats. They stay in registers, as long as every index is known to the compiler.
template <int COUNT>
struct Numbers {
    float at[COUNT];
};

using Quad = Numbers<4>;

template <int COUNT, typename Function>
__device__ __forceinline__ void update(Numbers<COUNT>& numbers, Function function) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) numbers.at[i] = function(numbers.at[i], i);
}

struct Matrix {
    void* data;
    int64 stride;  // in elements
    int is_bfloat16;
    int aligned;  // whether every row starts on a multiple of four elements
};

// A matrix that is always float32.
struct Floats {
    float* data;
    int64 stride;

    __device__ __forceinline__ float* row(int64 number) const { return data + number * stride; }
};

__device__ __forceinline__ float low_half(unsigned pair) { return __uint_as_float(pair << 16); }

__device__ __forceinline__ float high_half(unsigned pair) {
    return __uint_as_float(pair & 0xffff0000u);
}

// Rounds to nearest even. NaN is set apart because the carry could turn it into infinity or zero.
__device__ __forceinline__ unsigned to_bfloat16(float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

__device__ __forceinline__ float load_one(const Matrix& matrix, int64 offset) {
    return matrix.is_bfloat16 ? low_half(static_cast<const bfloat16*>(matrix.data)[offset])
                              : static_cast<const float*>(matrix.data)[offset];
}

__device__ __forceinline__ Quad as_quad(float4 values) {
    return {{values.x, values.y, values.z, values.w}};
}

__device__ __forceinline__ Quad as_quad(uint2 pairs) {
    return {{low_half(pairs.x), high_half(pairs.x), low_half(pairs.y), high_half(pairs.y)}};
}

// The columns that a thread handles in a row: quads that begin `step` apart, from `first` on. Both
// are multiples of four. Columns from `width` on are not touched, and read as zero.
struct Span {
    int first;
    int step;
    int width;

    __device__ __forceinline__ int column(int quad) const { return first + quad * step; }
};

// Loads a span of a row. Where it can, it issues every load before it waits for the first.
template <int QUADS>
__device__ __forceinline__ void load_quads(
    const Matrix& matrix, int64 row, const Span& span, Quad (&quads)[QUADS]) {
    const int64 offset = row * matrix.stride + span.first;
    const int64 first = offset >> 2;
    const int step = span.step >> 2;
    const bool whole = matrix.aligned && span.column(QUADS - 1) + 4 <= span.width;
    if (whole && matrix.is_bfloat16) {
#pragma unroll
        for (int q = 0; q < QUADS; ++q) {
            quads[q] = as_quad(static_cast<const uint2*>(matrix.data)[first + q * step]);
        }
    } else if (whole) {
#pragma unroll
        for (int q = 0; q < QUADS; ++q) {
            quads[q] = as_quad(static_cast<const float4*>(matrix.data)[first + q * step]);
        }
    } else {
#pragma unroll
        for (int q = 0; q < QUADS; ++q) {
            update(quads[q], [&](float, int i) {
                const bool inside = span.column(q) + i < span.width;
                return inside ? load_one(matrix, offset + q * span.step + i) : 0.0f;
            });
        }
    }
}

__device__ __forceinline__ Quad load_quad(const Matrix& matrix, int64 row, int column, int width) {
    Quad quads[1];
    load_quads(matrix, row, {column, 0, width}, quads);
    return quads[0];
}

__device__ __forceinline__ void store_quad(
    const Matrix& matrix, int64 row, int column, int width, const Quad& quad) {
    const int64 offset = row * matrix.stride + column;
    if (matrix.aligned && column + 4 <= width) {
        if (matrix.is_bfloat16) {
            static_cast<uint2*>(matrix.data)[offset >> 2] =
                uint2{to_bfloat16(quad.at[0]) | to_bfloat16(quad.at[1]) << 16,
                      to_bfloat16(quad.at[2]) | to_bfloat16(quad.at[3]) << 16};
        } else {
            static_cast<float4*>(matrix.data)[offset >> 2] =
                float4{quad.at[0], quad.at[1], quad.at[2], quad.at[3]};
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        if (column + i >= width) break;
        if (matrix.is_bfloat16) {
            static_cast<bfloat16*>(matrix.data)[offset + i] = bfloat16(to_bfloat16(quad.at[i]));
        } else {
            static_cast<float*>(matrix.data)[offset + i] = quad.at[i];
        }
    }
}

__device__ __forceinline__ int64 thread_in_grid() {
    return int64(blockIdx.x) * blockDim.x + threadIdx.x;
}

// The sum over each `group` neighbouring lanes, a power of two. All of them get the same bits.
template <typename Value>
__device__ __forceinline__ Value group_sum(Value value, int group) {
    for (int step = group >> 1; step > 0; step >>= 1) {
        value += __shfl_xor_sync(WHOLE_WARP, value, step);
    }
    return value;
}
