// The metric sums of backends/protocol.py, as one block adds to them.
#pragma once
#include "matrix.cuh"

constexpr int TRAIN = 0;
constexpr int SPLITS = 3;
constexpr int LOSS = 0, CORRECT = 1, NODES = 2, METRIC_HEAD = 3;
constexpr int SHARED_SLOTS = 1024;  // of a split's sums; the rest is counted in global memory

// The sum over the block's threads that have the same place in their groups of `group` lanes.
__device__ __forceinline__ double block_sum(double value, int group) {
    __shared__ double warp_sums[MAX_THREADS];
    for (int step = WARP / 2; step >= group; step >>= 1) {
        value += __shfl_xor_sync(WHOLE_WARP, value, step);
    }
    __syncthreads();  // the last call may still be reading
    warp_sums[threadIdx.x] = value;
    __syncthreads();
    double total = 0.0;
    for (unsigned i = threadIdx.x % WARP; i < blockDim.x; i += WARP) total += warp_sums[i];
    return total;
}

// A sum for each split. It is never indexed at run time, so it stays in registers.
struct SplitSums {
    double of[SPLITS] = {};

    __device__ __forceinline__ void add(int split, double value) {
#pragma unroll
        for (int s = 0; s < SPLITS; ++s) of[s] += s == split ? value : 0.0;
    }

    // The threads that are `writing` put their `block_sum` in partials[split, block, slot].
    __device__ __forceinline__ void write(
        double* partials, int slots, int slot, int group, bool writing) const {
#pragma unroll
        for (int s = 0; s < SPLITS; ++s) {
            const double total = block_sum(of[s], group);
            if (writing) partials[(int64(s) * gridDim.x + blockIdx.x) * slots + slot] = total;
        }
    }
};

// A block's counters in shared memory. Atomics add whole numbers exactly in any order. All the
// block's threads construct it and flush it together.
struct Counts {
    int (*shared)[SHARED_SLOTS];
    int shared_slots;
    double* sums;
    int64 stride;

    __device__ __forceinline__ Counts(double* sums, int64 stride, int classes)
        : shared_slots(min(METRIC_HEAD + 3 * classes, SHARED_SLOTS)), sums(sums), stride(stride) {
        __shared__ int block_counts[SPLITS][SHARED_SLOTS];
        shared = block_counts;
        for (int slot = threadIdx.x; slot < shared_slots; slot += blockDim.x) {
            for (int s = 0; s < SPLITS; ++s) shared[s][slot] = 0;
        }
        __syncthreads();
    }

    __device__ __forceinline__ void add(int split, int slot) const {
        if (slot < SHARED_SLOTS) {
            atomicAdd(&shared[split][slot], 1);
        } else {
            atomicAdd(sums + split * stride + slot, 1.0);
        }
    }

    __device__ __forceinline__ void flush() const {
        __syncthreads();
        for (int slot = threadIdx.x; slot < shared_slots; slot += blockDim.x) {
            for (int s = 0; s < SPLITS; ++s) {
                const int counted = shared[s][slot];
                if (counted) atomicAdd(sums + s * stride + slot, double(counted));
            }
        }
    }
};
