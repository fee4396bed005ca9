// Softmax over a row that `group` lanes share, and logarithms that do not overflow.
#pragma once
#include "matrix.cuh"

struct Softmax {
    float largest;
    int prediction;  // the first column that holds it
    float sum;       // of exp(logit - largest)

    // A group with no row passes no classes: it reads nothing, but still shuffles.
    __device__ __forceinline__ Softmax(const float* logits, int classes, int lane, int group)
        : largest(minus_infinity()), prediction(0), sum(0.0f) {
        for (int column = lane; column < classes; column += group) offer(logits[column], column);
        for (int step = group >> 1; step > 0; step >>= 1) {
            const float other = __shfl_xor_sync(WHOLE_WARP, largest, step);
            offer(other, __shfl_xor_sync(WHOLE_WARP, prediction, step));
        }
        for (int column = lane; column < classes; column += group) {
            sum += expf(logits[column] - largest);
        }
        sum = group_sum(sum, group);
    }

    __device__ __forceinline__ void offer(float logit, int column) {
        if (logit > largest || (logit == largest && column < prediction)) {
            largest = logit;
            prediction = column;
        }
    }

    __device__ __forceinline__ float log_probability(float logit) const {
        return (logit - largest) - logf(sum);
    }
};

// log(exp(a) + exp(b))
__device__ __forceinline__ float log_add(float a, float b) {
    return fmaxf(a, b) + log1pf(expf(-fabsf(a - b)));
}

__device__ __forceinline__ float softplus(float x) { return log_add(x, 0.0f); }
