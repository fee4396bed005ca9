// The kernels on pairs of nodes: their scores, their losses, and each source's best targets.
#include "softmax.cuh"

enum PairLoss { SOFTMAX, BPR, BCE };  // as PAIR_LOSSES in protocol.py

__device__ __forceinline__ float logistic(float x) { return expf(-softplus(-x)); }

// `group` lanes share a pair. Lanes past the last pair have no columns, but still shuffle.
__global__ void __launch_bounds__(MAX_THREADS) pair_products(
    const Matrix rows, const int* pairs, float* out, int count, int width, int group) {
    const int64 pair = thread_in_grid() / group;
    const int lane = threadIdx.x % group;
    float sum = 0.0f;
    for (int column = 4 * lane; pair < count && column < width; column += 4 * group) {
        const Quad source = load_quad(rows, pairs[2 * pair], column, width);
        const Quad target = load_quad(rows, pairs[2 * pair + 1], column, width);
#pragma unroll
        for (int i = 0; i < 4; ++i) sum += source.at[i] * target.at[i];
    }
    sum = group_sum(sum, group);
    if (pair < count && lane == 0) out[pair] = sum;
}

// A thread for each link, since it has few negatives.
__global__ void __launch_bounds__(MAX_THREADS) pair_loss(
    float* scores, float* losses, int kind, float scale, int links, int width) {
    const int64 link = thread_in_grid();
    if (link >= links) return;
    float* const row = scores + link * width;
    float loss = 0.0f, pull = 0.0f;
    if (kind == SOFTMAX) {
        float pooled = row[1];
        for (int at = 2; at < width; ++at) pooled = log_add(pooled, row[at]);
        loss = softplus(pooled - row[0]);
        pull = logistic(pooled - row[0]);
        for (int at = 1; at < width; ++at) row[at] = scale * pull * expf(row[at] - pooled);
    } else {
        const float against = kind == BPR ? row[0] : 0.0f, share = 1.0f / float(width - 1);
        for (int at = 1; at < width; ++at) {
            const float slope = share * logistic(row[at] - against);
            loss += share * softplus(row[at] - against);
            pull += slope;
            row[at] = scale * slope;
        }
        if (kind == BCE) {
            loss += softplus(-row[0]);
            pull = logistic(-row[0]);
        }
    }
    row[0] = -scale * pull;
    losses[link] = loss;
}

// A warp for each source. Each column and each link belongs to one lane.
__global__ void __launch_bounds__(MAX_THREADS) pool_loss(
    const Floats logits, const int* sources, const int* slots, int first, float* scores,
    float* losses, float scale, float left_out, int rows, int width) {
    const int64 row = thread_in_grid() / WARP;
    if (row >= rows) return;
    const int lane = threadIdx.x % WARP, own = slots[sources[3 * row]] - first;
    float* const pool = logits.row(row);
    if (own >= 0 && own < width && own % WARP == lane) pool[own] = left_out;
    const Softmax softmax(pool, width, lane, WARP);
    const float pooled = softmax.largest + logf(softmax.sum);
    float pulls = 0.0f;
    for (int link = sources[3 * row + 1] + lane; link < sources[3 * row + 2]; link += WARP) {
        const float margin = pooled - scores[link], pull = logistic(margin);
        losses[link] = softplus(margin);
        scores[link] = -scale * pull;
        pulls += pull;
    }
    const float factor = scale * group_sum(pulls, WARP) / softmax.sum;
    for (int column = lane; column < width; column += WARP) {
        pool[column] = factor * expf(pool[column] - softmax.largest);
    }
}

__global__ void __launch_bounds__(MAX_THREADS) take_values(
    const float* values, const int* index, float* out, int64 count) {
    const int64 at = thread_in_grid();
    if (at < count) out[at] = values[index[at]];
}

__device__ __forceinline__ bool is_among(int node, const int* ascending, int64 first, int64 end) {
    int64 last = end;
    while (first < last) {
        const int64 middle = (first + last) >> 1;
        if (ascending[middle] < node) first = middle + 1;
        else last = middle;
    }
    return first < end && ascending[first] == node;
}

__global__ void __launch_bounds__(MAX_THREADS) leave_out_links(
    float* scores, const int* pairs, const int* in_slots, const int64* offsets, const int* known,
    float left_out, int count, int nodes) {
    const int64 pair = thread_in_grid();
    if (pair >= count) return;
    const int source = pairs[2 * pair], slot = pairs[2 * pair + 1] - nodes;
    if (slot >= 0 && is_among(in_slots[slot], known, offsets[source], offsets[source + 1])) {
        scores[pair] = left_out;
    }
}

// A warp for each source. All lanes look for better scores, and the first alone keeps the list.
__global__ void __launch_bounds__(MAX_THREADS) keep_best(
    const Floats scores, const int* candidates, const int64* offsets, const int* known,
    float* best_scores, int* best, int rows, int width, int top) {
    const int64 row = thread_in_grid() / WARP;
    if (row >= rows) return;
    const int lane = threadIdx.x % WARP;
    const float* const offered = scores.row(row);
    float* const kept = best_scores + row * top;
    int* const nodes = best + row * top;
    float least = __shfl_sync(WHOLE_WARP, lane == 0 ? kept[top - 1] : 0.0f, 0, WARP);
    for (int first = 0; first < width; first += WARP) {
        const int column = first + lane;
        const bool better = column < width && offered[column] > least &&
                            !is_among(candidates[column], known, offsets[row], offsets[row + 1]);
        unsigned lanes = group_sum(unsigned(better) << lane, WARP);
        if (lanes == 0) continue;
        for (; lane == 0 && lanes; lanes &= lanes - 1) {
            const int at = first + __ffs(lanes) - 1;
            if (offered[at] <= least) continue;
            int place = top - 1;
            for (; place > 0 && kept[place - 1] < offered[at]; --place) {
                kept[place] = kept[place - 1];
                nodes[place] = nodes[place - 1];
            }
            kept[place] = offered[at];
            nodes[place] = candidates[at];
            least = kept[top - 1];
        }
        least = __shfl_sync(WHOLE_WARP, least, 0, WARP);
    }
}
