// A loss, every split's scores and the masked gradient, in one pass over the rows.
//
// `group` lanes share a row. A lane reads only the columns that it writes, so `gradient` may be
// the model's outputs. Each block leaves its sums of fractions in partials[split, block].
#include "softmax.cuh"
#include "metric_sums.cuh"

// What every loss is given.
struct LossBatch {
    Floats outputs;
    Floats gradient;  // may be null
    const unsigned char* splits;
    int rows;
    int width;
    int group;
    float scale;
    float form[2];  // as in backends/protocol.py

    __device__ __forceinline__ int lane() const { return threadIdx.x & (group - 1); }

    // Calls visit(row, split) the same number of times in every thread of a block. Past the last
    // row, there is no split.
    template <typename Visit>
    __device__ __forceinline__ void for_each_row(Visit visit) const {
        const int groups = blockDim.x / group;
        for (int64 first = blockIdx.x * groups; first < rows; first += int64(gridDim.x) * groups) {
            const int64 row = first + threadIdx.x / group;
            visit(row, row < rows ? splits[row] : SPLITS);
        }
    }

    __device__ __forceinline__ void set_gradient(int64 row, int column, float slope) const {
        if (gradient.data && row < rows) gradient.row(row)[column] = scale * slope;
    }
};

// The focal loss -(1 - p)^gamma * log(p), and its gradient as a multiple of that of -log(p).
struct Focal {
    float loss;
    float factor = 1.0f;

    __device__ __forceinline__ Focal(float minus_log, float gamma) : loss(minus_log) {
        if (gamma == 0.0f) return;
        const float missed = -expm1f(-minus_log), share = powf(missed, gamma);
        loss *= share;
        factor = missed > 0.0f ? share + gamma * (1.0f - missed) * loss / missed : 0.0f;
    }
};

__global__ void __launch_bounds__(MAX_THREADS) softmax_cross_entropy(
    const LossBatch batch, const int* labels, const float* weights, const Floats predicted,
    double* sums, int64 sums_stride, double* partials) {
    const int classes = batch.width, lane = batch.lane(), group = batch.group;
    const Counts counts(sums, sums_stride, classes);
    const float smoothing = batch.form[1], spread = smoothing / classes;
    float all_spread = 0.0f;
    if (smoothing > 0.0f) {
        for (int column = 0; column < classes; ++column) all_spread += spread * weights[column];
    }
    SplitSums losses;
    batch.for_each_row([&](int64 row, int split) {
        const int label = split < SPLITS ? labels[row] : -1;
        const bool scored = label >= 0 && label < classes;
        const float weight = scored ? (1.0f - smoothing) * weights[label] : 0.0f;
        const float* const logits = batch.outputs.row(row);
        const Softmax softmax(logits, scored ? classes : 0, lane, group);
        // The label's own lane hands its logit round, since it may soon write over it.
        const bool holds_label = scored && (label & (group - 1)) == lane;
        const float own = holds_label ? -softmax.log_probability(logits[label]) : 0.0f;
        const Focal focal(group_sum(own, group), batch.form[0]);

        for (int column = lane; scored && smoothing > 0.0f && column < classes; column += group) {
            losses.add(split, -spread * weights[column] * softmax.log_probability(logits[column]));
        }
        if (holds_label) {
            losses.add(split, weight * focal.loss);
            counts.add(split, NODES);
            counts.add(split, METRIC_HEAD + classes + softmax.prediction);
            counts.add(split, METRIC_HEAD + 2 * classes + label);
            if (softmax.prediction == label) {
                counts.add(split, CORRECT);
                counts.add(split, METRIC_HEAD + label);
            }
            if (predicted.data) *predicted.row(row) = softmax.prediction;
        }

        if (!batch.gradient.data) return;
        const float inverse_sum = 1.0f / softmax.sum;
        for (int column = lane; column < classes; column += group) {
            float slope = 0.0f;
            if (scored && split == TRAIN) {
                const float probability = expf(logits[column] - softmax.largest) * inverse_sum;
                slope = weight * focal.factor * (probability - (column == label ? 1.0f : 0.0f));
                if (smoothing > 0.0f) slope += all_spread * probability - spread * weights[column];
            }
            batch.set_gradient(row, column, slope);
        }
    });
    losses.write(partials, 1, LOSS, 1, threadIdx.x == 0);
    counts.flush();
}

__global__ void __launch_bounds__(MAX_THREADS) binary_cross_entropy(
    const LossBatch batch, const Floats targets, const float* weights, double* sums,
    int64 sums_stride, double* partials) {
    const int labels = batch.width;
    const float share = 1.0f / labels;
    const Counts counts(sums, sums_stride, labels);
    SplitSums losses;
    batch.for_each_row([&](int64 row, int split) {
        float loss = 0.0f;
        int mistakes = 0;
        for (int column = batch.lane(); column < labels; column += batch.group) {
            float slope = 0.0f;
            if (split < SPLITS) {
                const float logit = batch.outputs.row(row)[column];
                const bool labelled = targets.row(row)[column] > 0.0f, predicted = logit > 0.0f;
                const auto add_side = [&](bool has_label, float part) {
                    const float against = has_label ? -logit : logit;
                    const float weight = part * (has_label ? weights[column] : 1.0f);
                    const Focal focal(softplus(against), batch.form[0]);
                    loss += weight * focal.loss;
                    slope += (has_label ? -weight : weight) * focal.factor / (1.0f + expf(-against));
                };
                add_side(labelled, 1.0f - batch.form[1] / 2);
                if (batch.form[1] > 0.0f) add_side(!labelled, batch.form[1] / 2);
                mistakes += labelled != predicted;
                if (labelled && predicted) counts.add(split, METRIC_HEAD + column);
                if (predicted) counts.add(split, METRIC_HEAD + labels + column);
                if (labelled) counts.add(split, METRIC_HEAD + 2 * labels + column);
            }
            batch.set_gradient(row, column, split == TRAIN ? share * slope : 0.0f);
        }
        losses.add(split, share * loss);
        mistakes = group_sum(mistakes, batch.group);
        if (split < SPLITS && batch.lane() == 0) {
            counts.add(split, NODES);
            if (mistakes == 0) counts.add(split, CORRECT);
        }
    });
    losses.write(partials, 1, LOSS, 1, threadIdx.x == 0);
    counts.flush();
}

// The regression losses. A block's partials are all the metric sums, a column to a lane.
__global__ void __launch_bounds__(MAX_THREADS) squared_error(
    const LossBatch batch, const Floats targets, const float* weights, double* partials) {
    constexpr int TERMS = 4;
    const int width = batch.width, slots = METRIC_HEAD + TERMS * width;
    SplitSums head[METRIC_HEAD];
    for (int first_column = 0; first_column < width; first_column += batch.group) {
        const int column = first_column + batch.lane();
        SplitSums terms[TERMS];
        if (column < width) {
            const float weight = batch.form[1] * weights[column] / width;
            const double bend = batch.form[0] / sqrtf(weights[column]);  // in the target's units
            batch.for_each_row([&](int64 row, int split) {
                float slope = 0.0f;
                if (split < SPLITS) {
                    const double target = targets.row(row)[column];
                    const double error = batch.outputs.row(row)[column] - target;
                    terms[0].add(split, error < 0.0 ? -error : error);
                    terms[1].add(split, error * error);
                    terms[2].add(split, target);
                    terms[3].add(split, target * target);
                    const double pull = error > bend ? bend : error < -bend ? -bend : error;
                    head[LOSS].add(split, weight * pull * (2.0 * error - pull));
                    head[NODES].add(split, column == 0);
                    if (split == TRAIN) slope = 2.0f * weight * float(pull);
                }
                batch.set_gradient(row, column, slope);
            });
        }
        const bool writing = int(threadIdx.x) < batch.group && column < width;
#pragma unroll
        for (int t = 0; t < TERMS; ++t) {
            terms[t].write(partials, slots, METRIC_HEAD + t * width + column, batch.group, writing);
        }
    }
#pragma unroll
    for (int slot = 0; slot < METRIC_HEAD; ++slot) {
        head[slot].write(partials, slots, slot, 1, threadIdx.x == 0);
    }
}
