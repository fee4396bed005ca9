// A loss, every split's scores and the masked gradient, in one pass over the rows.
//
// `group` lanes share a row. A lane reads only the columns that it writes, so `gradient` may be
// the model's outputs. Each block leaves its sums of fractions in partials[split, block].
#include "softmax.cuh"
#include "tally.cuh"

// What every loss is given. Mirrored by LOSS_BATCH in arguments.py.
struct LossBatch {
    Floats outputs;
    Floats gradient;  // may be null
    const unsigned char* splits;
    int rows;
    int width;
    int group;
    float scale;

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

__global__ void __launch_bounds__(MAX_THREADS) softmax_cross_entropy(
    const LossBatch batch, const int* labels, const float* class_weights, const Floats predicted,
    double* tally, int64 tally_stride, double* partials) {
    const int classes = batch.width, lane = batch.lane(), group = batch.group;
    const Counts counts(tally, tally_stride, classes);
    SplitSums losses;
    batch.for_each_row([&](int64 row, int split) {
        const int label = split < SPLITS ? labels[row] : -1;
        const bool scored = label >= 0 && label < classes;
        const float weight = scored && class_weights ? class_weights[label] : 1.0f;
        const float* const logits = batch.outputs.row(row);
        const Softmax softmax(logits, scored ? classes : 0, lane, group);

        if (scored && (label & (group - 1)) == lane) {
            losses.add(split, -weight * softmax.log_probability(logits[label]));
            counts.add(split, NODES);
            counts.add(split, TALLY_HEAD + classes + softmax.prediction);
            counts.add(split, TALLY_HEAD + 2 * classes + label);
            if (softmax.prediction == label) {
                counts.add(split, CORRECT);
                counts.add(split, TALLY_HEAD + label);
            }
            if (predicted.data) *predicted.row(row) = softmax.prediction;
        }

        if (!batch.gradient.data) return;
        const float inverse_sum = 1.0f / softmax.sum;
        for (int column = lane; column < classes; column += group) {
            float slope = 0.0f;
            if (scored && split == TRAIN) {
                const float probability = expf(logits[column] - softmax.largest) * inverse_sum;
                slope = weight * (probability - (column == label ? 1.0f : 0.0f));
            }
            batch.set_gradient(row, column, slope);
        }
    });
    losses.write(partials, 1, LOSS, 1, threadIdx.x == 0);
    counts.flush();
}

__global__ void __launch_bounds__(MAX_THREADS) binary_cross_entropy(
    const LossBatch batch, const Floats targets, const float* weights, double* tally,
    int64 tally_stride, double* partials) {
    const int labels = batch.width;
    const float share = 1.0f / labels;
    const Counts counts(tally, tally_stride, labels);
    SplitSums losses;
    batch.for_each_row([&](int64 row, int split) {
        float loss = 0.0f;
        int mistakes = 0;
        for (int column = batch.lane(); column < labels; column += batch.group) {
            float slope = 0.0f;
            if (split < SPLITS) {
                const float logit = batch.outputs.row(row)[column];
                const bool labelled = targets.row(row)[column] > 0.0f, predicted = logit > 0.0f;
                const float against = labelled ? -logit : logit;
                const float weight = labelled ? weights[column] : 1.0f;
                loss += weight * softplus(against);
                slope = (labelled ? -weight : weight) / (1.0f + expf(-against));
                mistakes += labelled != predicted;
                if (labelled && predicted) counts.add(split, TALLY_HEAD + column);
                if (predicted) counts.add(split, TALLY_HEAD + labels + column);
                if (labelled) counts.add(split, TALLY_HEAD + 2 * labels + column);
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

// Here a block's partials are a whole tally. A lane sums one column at a time down the rows.
__global__ void __launch_bounds__(MAX_THREADS) squared_error(
    const LossBatch batch, const Floats targets, const float* weights, double* partials) {
    constexpr int TERMS = 4;
    const int width = batch.width, slots = TALLY_HEAD + TERMS * width;
    SplitSums head[TALLY_HEAD];
    for (int first_column = 0; first_column < width; first_column += batch.group) {
        const int column = first_column + batch.lane();
        SplitSums terms[TERMS];
        if (column < width) {
            const float weight = weights[column] / width;
            batch.for_each_row([&](int64 row, int split) {
                float slope = 0.0f;
                if (split < SPLITS) {
                    const double target = targets.row(row)[column];
                    const double error = batch.outputs.row(row)[column] - target;
                    terms[0].add(split, error < 0.0 ? -error : error);
                    terms[1].add(split, error * error);
                    terms[2].add(split, target);
                    terms[3].add(split, target * target);
                    head[LOSS].add(split, weight * error * error);
                    head[NODES].add(split, column == 0);
                    if (split == TRAIN) slope = 2.0f * weight * float(error);
                }
                batch.set_gradient(row, column, slope);
            });
        }
        const bool writing = int(threadIdx.x) < batch.group && column < width;
#pragma unroll
        for (int t = 0; t < TERMS; ++t) {
            terms[t].write(partials, slots, TALLY_HEAD + t * width + column, batch.group, writing);
        }
    }
#pragma unroll
    for (int slot = 0; slot < TALLY_HEAD; ++slot) {
        head[slot].write(partials, slots, slot, 1, threadIdx.x == 0);
    }
}
