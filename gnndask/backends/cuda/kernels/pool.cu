// The logits of an ensemble's mean probabilities. Probabilities are added as logarithms, so none
// underflows. `group` lanes share a row.
#include "softmax.cuh"

// Clamps a log-probability, since the difference of two finite logits may overflow.
__device__ __forceinline__ float kept_finite(float logarithm) {
    return logarithm < LOWEST_FLOAT ? LOWEST_FLOAT : logarithm;
}

// log(mean softmax). `out` holds the sum so far, and each of its columns belongs to one lane.
__global__ void __launch_bounds__(MAX_THREADS) pool_softmaxes(
    const Floats logits, const Floats out, int rows, int classes, int members, int group) {
    const int64 row = thread_in_grid() / group;
    const int lane = threadIdx.x % group, columns = row < rows ? classes : 0;
    float* const pooled = out.row(row);
    for (int member = 0; member < members; ++member) {
        const float* const own = logits.row(row) + int64(member) * classes;
        const Softmax softmax(own, columns, lane, group);
        for (int column = lane; column < columns; column += group) {
            const float term = kept_finite(softmax.log_probability(own[column]) - logf(members));
            pooled[column] = member == 0 ? term : log_add(pooled[column], term);
        }
    }
}

// log(sum of sigmoid(x)) - log(sum of sigmoid(-x))
__global__ void __launch_bounds__(MAX_THREADS) pool_sigmoids(
    const Floats logits, const Floats out, int rows, int labels, int members, int group) {
    const int64 row = thread_in_grid() / group;
    if (row >= rows) return;
    for (int column = threadIdx.x % group; column < labels; column += group) {
        const float* logit = logits.row(row) + column;
        float yes = -softplus(-*logit), no = -softplus(*logit);
        for (int member = 1; member < members; ++member) {
            logit += labels;
            yes = log_add(yes, -softplus(-*logit));
            no = log_add(no, -softplus(*logit));
        }
        out.row(row)[column] = yes - no;
    }
}
