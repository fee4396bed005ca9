// Softmax, cross-entropy, every split's counts and the masked gradient, in one pass over the rows.
//
// `group` lanes share a row. A lane reads only the columns that it writes, so `gradient` may be
// `logits`. Counts are whole numbers, which atomics add exactly in any order. Losses are not, so
// each block leaves its own in block_losses[split, block].
#include "matrix.cuh"

constexpr int TRAIN = 0;
constexpr int SPLITS = 3;
constexpr int CORRECT = 1, NODES = 2, TALLY_HEAD = 3;
constexpr int SHARED_SLOTS = 1024;  // of a split's tally; the rest is counted in global memory

struct Largest {
    float value;
    int column;
};

__device__ __forceinline__ Largest first_largest(
    const float* row, int classes, int lane, int group) {
    Largest best{__uint_as_float(0xff800000u), 0};  // minus infinity
    for (int column = lane; column < classes; column += group) {
        if (row[column] > best.value) best = {row[column], column};
    }
    for (int step = group >> 1; step > 0; step >>= 1) {
        const Largest other{__shfl_xor_sync(WHOLE_WARP, best.value, step),
                            __shfl_xor_sync(WHOLE_WARP, best.column, step)};
        if (other.value > best.value || (other.value == best.value && other.column < best.column)) {
            best = other;
        }
    }
    return best;
}

__global__ void __launch_bounds__(MAX_THREADS) softmax_cross_entropy(
    const float* logits, int64 logits_stride, const int* labels, const unsigned char* splits,
    int rows, int classes, int group, float scale, float* gradient, int64 gradient_stride,
    double* tally, int64 tally_stride, double* block_losses) {
    __shared__ int counts[SPLITS][SHARED_SLOTS];
    __shared__ double warp_losses[SPLITS][MAX_THREADS / WARP];
    const int shared_slots = min(TALLY_HEAD + 3 * classes, SHARED_SLOTS);
    for (int slot = threadIdx.x; slot < shared_slots; slot += blockDim.x) {
        for (int s = 0; s < SPLITS; ++s) counts[s][slot] = 0;
    }
    __syncthreads();

    const auto count = [&](int split, int slot) {
        if (slot < SHARED_SLOTS) {
            atomicAdd(&counts[split][slot], 1);
        } else {
            atomicAdd(tally + split * tally_stride + slot, 1.0);
        }
    };

    const int lane = threadIdx.x % group;
    const int groups = blockDim.x / group;
    double losses[SPLITS] = {};
    for (int64 first = blockIdx.x * groups; first < rows; first += int64(gridDim.x) * groups) {
        const int64 row = first + threadIdx.x / group;
        const int split = row < rows ? splits[row] : SPLITS;
        const int label = split < SPLITS ? labels[row] : -1;
        const bool scored = label >= 0 && label < classes;
        const int columns = scored ? classes : 0;  // the others read nothing, but still shuffle
        const float* const values = logits + row * logits_stride;

        const Largest largest = first_largest(values, columns, lane, group);
        float sum = 0.0f;
        for (int column = lane; column < columns; column += group) {
            sum += expf(values[column] - largest.value);
        }
        sum = group_sum(sum, group);

        if (scored && (label & (group - 1)) == lane) {
            const float loss = logf(sum) + (largest.value - values[label]);
#pragma unroll
            for (int s = 0; s < SPLITS; ++s) losses[s] += s == split ? loss : 0.0f;
            count(split, NODES);
            count(split, TALLY_HEAD + classes + largest.column);
            count(split, TALLY_HEAD + 2 * classes + label);
            if (largest.column == label) {
                count(split, CORRECT);
                count(split, TALLY_HEAD + label);
            }
        }

        if (gradient && row < rows) {
            const float inverse_sum = 1.0f / sum;
            for (int column = lane; column < classes; column += group) {
                float slope = 0.0f;
                if (scored && split == TRAIN) {
                    const float probability = expf(values[column] - largest.value) * inverse_sum;
                    slope = scale * (probability - (column == label ? 1.0f : 0.0f));
                }
                gradient[row * gradient_stride + column] = slope;
            }
        }
    }

#pragma unroll
    for (int s = 0; s < SPLITS; ++s) {
        const double warp_loss = group_sum(losses[s], WARP);
        if (threadIdx.x % WARP == 0) warp_losses[s][threadIdx.x / WARP] = warp_loss;
    }
    __syncthreads();

    if (threadIdx.x < SPLITS) {
        double total = 0.0;
        for (unsigned w = 0; w < blockDim.x / WARP; ++w) total += warp_losses[threadIdx.x][w];
        block_losses[threadIdx.x * gridDim.x + blockIdx.x] = total;
    }
    for (int slot = threadIdx.x; slot < shared_slots; slot += blockDim.x) {
        for (int s = 0; s < SPLITS; ++s) {
            const int counted = counts[s][slot];
            if (counted) atomicAdd(tally + s * tally_stride + slot, double(counted));
        }
    }
}
