// Scores that the metric sums do not give, computed where the logits are.
#include "softmax.cuh"
#include "metric_sums.cuh"

// A ranking sorts a key for each node. From its highest bits down, a key holds the node's split,
// whether it has the class, and its score.
constexpr int SCORE_BITS = 61;
constexpr uint64 HAS_CLASS = 1ull << SCORE_BITS, UNSCORED = ~0ull;

// What is taken off a logit to give its score: log(sum of exp(logit)) or, of two classes, the
// `other` logit, since the margin ranks as the probability does and never saturates.
__global__ void __launch_bounds__(MAX_THREADS) rank_baselines(
    const Floats logits, int rows, int classes, int other, double* baselines) {
    const int64 row = thread_in_grid();
    if (row >= rows) return;
    const float* const own = logits.row(row);
    float largest = own[0];
    for (int c = 1; c < classes; ++c) largest = fmaxf(largest, own[c]);
    double sum = 0.0;
    for (int c = 0; c < classes; ++c) sum += exp(double(own[c]) - largest);
    baselines[row] = classes == 2 ? own[other] : largest + log(sum);
}

// Each node's sort key for one class, from `labels` and baselines or else from `targets`.
__global__ void __launch_bounds__(MAX_THREADS) rank_keys(
    const Floats logits, const int* labels, const Floats targets, const unsigned char* splits,
    const double* baselines, int rows, int column, uint64* keys) {
    const int64 row = thread_in_grid();
    if (row >= rows) return;
    const double score = logits.row(row)[column] - (labels ? baselines[row] : 0.0);
    const uint64 bits = score == 0.0 ? 0 : uint64(__double_as_longlong(score));
    const uint64 rising = bits >> 63 ? ~bits : bits | 1ull << 63;
    const bool has_class = labels ? labels[row] == column : targets.row(row)[column] > 0.0f;
    const uint64 group = 2 * uint64(splits[row]) + has_class;
    keys[row] = splits[row] < SPLITS ? group << SCORE_BITS | rising >> (64 - SCORE_BITS) : UNSCORED;
}

// How many of the sorted keys are below `key`, or no greater than it.
__device__ __forceinline__ int64 keys_before(
    const uint64* keys, int64 count, uint64 key, bool with_ties) {
    int64 low = 0;
    while (low < count) {
        const int64 middle = (low + count) / 2;
        const bool before = with_ties ? keys[middle] <= key : keys[middle] < key;
        low = before ? middle + 1 : low;
        count = before ? count : middle;
    }
    return low;
}

// Merges sorted runs of `run` keys in pairs. Each key finds its own place in the other run.
__global__ void __launch_bounds__(MAX_THREADS) merge_runs(
    const uint64* keys, int rows, int64 run, uint64* merged) {
    const int64 i = thread_in_grid();
    if (i >= rows) return;
    const bool in_second = i & run;
    const int64 pair = i & ~(2 * run - 1), other = in_second ? pair : pair + run;
    const int64 others = rows - other < run ? rows - other : run;
    merged[pair + (i & (run - 1)) + keys_before(keys + other, others, keys[i], in_second)] = keys[i];
}

// From sorted keys, adds a metric's numerator to pairs[split] and its denominator to
// pairs[SPLITS + split]. ROC-AUC counts the pairs of a node of the class and one outside it that
// are ranked rightly, with ties as half. Average precision sums the precision at each node of the
// class, in multiples of 2^-24. Either adds exactly, in any order.
__global__ void __launch_bounds__(MAX_THREADS) sum_ranks(
    const uint64* keys, int rows, int precision, double* pairs) {
    const int64 i = thread_in_grid();
    const uint64 key = i < rows ? keys[i] : UNSCORED;
    SplitSums won, all;
    if (key != UNSCORED && key & HAS_CLASS) {
        const int split = int(key >> (SCORE_BITS + 1));
        const uint64 lowest = key >> SCORE_BITS << SCORE_BITS, rival = key - HAS_CLASS;
        const int64 first = keys_before(keys, rows, lowest - HAS_CLASS, false);
        const int64 others = keys_before(keys, rows, lowest, false) - first;
        const int64 below = keys_before(keys + first, others, rival, false);
        if (!precision) {
            won.add(split, 0.5 * (below + keys_before(keys + first, others, rival, true)));
            all.add(split, others);
        } else if (others > 0) {
            const int64 end = keys_before(keys, rows, lowest + HAS_CLASS, false);
            const double right = end - keys_before(keys, rows, key, false), step = 1.0 / (1 << 24);
            won.add(split, step * int64(right / (right + others - below) / step + 0.5));
            all.add(split, 1.0);
        }
    }
#pragma unroll
    for (int s = 0; s < SPLITS; ++s) {
        const double won_here = block_sum(won.of[s], 1), all_here = block_sum(all.of[s], 1);
        if (threadIdx.x == 0 && all_here > 0.0) {
            atomicAdd(pairs + s, won_here);
            atomicAdd(pairs + SPLITS + s, all_here);
        }
    }
}

// partials[block] = this block's sum of 1 - p(label) over training rows. A thread takes a row.
__global__ void __launch_bounds__(MAX_THREADS) missed_probability(
    const Floats logits, const int* labels, const unsigned char* splits, int rows, int classes,
    double* partials) {
    double missed = 0.0;
    for (int64 row = thread_in_grid(); row < rows; row += int64(gridDim.x) * blockDim.x) {
        if (splits[row] != TRAIN) continue;
        const Softmax softmax(logits.row(row), classes, 0, 1);
        missed += 1.0 - double(expf(logits.row(row)[labels[row]] - softmax.largest)) / softmax.sum;
    }
    missed = block_sum(missed, 1);
    if (threadIdx.x == 0) partials[blockIdx.x] = missed;
}

// counts[split, label, prediction] += 1 for each row that has a split.
__global__ void __launch_bounds__(MAX_THREADS) count_confusion(
    const float* predicted, const int* labels, const unsigned char* splits, int rows, int classes,
    int* counts) {
    const int64 row = thread_in_grid();
    if (row >= rows || splits[row] >= SPLITS) return;
    atomicAdd(counts + (splits[row] * classes + labels[row]) * classes + int(predicted[row]), 1);
}
