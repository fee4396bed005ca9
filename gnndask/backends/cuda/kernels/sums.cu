// Sums over rows, in float64 and in an order that the launch shape alone decides.
#include "matrix.cuh"

// partials[term, block] = this block's sum of x (term 0) and of x * y (term 1). `group` lanes lie
// across a tile of columns, and the block's groups take rows in turn.
template <int TERMS>
__global__ void __launch_bounds__(MAX_THREADS) column_sums(
    const Matrix x, const Matrix y, int rows, int width, int group, double* partials) {
    __shared__ double thread_sums[TERMS * 4][MAX_THREADS];
    const int lane = threadIdx.x % group;
    const int groups = blockDim.x / group;
    const int column = 4 * (blockIdx.y * group + lane);

    double sums[TERMS * 4] = {};
    if (column < width) {
        const int64 step = int64(gridDim.x) * groups;
#pragma unroll 2
        for (int64 row = blockIdx.x * groups + threadIdx.x / group; row < rows; row += step) {
            const Quad left = load_quad(x, row, column, width);
            const Quad right = TERMS == 2 ? load_quad(y, row, column, width) : Quad{};
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                sums[i] += left.at[i];
                if constexpr (TERMS == 2) sums[4 + i] += double(left.at[i]) * right.at[i];
            }
        }
    }
#pragma unroll
    for (int i = 0; i < TERMS * 4; ++i) thread_sums[i][threadIdx.x] = sums[i];
    __syncthreads();

    for (int i = threadIdx.x / group; i < TERMS * 4; i += groups) {
        if (column + i % 4 >= width) continue;
        double total = 0.0;
        for (int g = 0; g < groups; ++g) total += thread_sums[i][g * group + lane];
        partials[(int64(i / 4) * gridDim.x + blockIdx.x) * width + column + i % 4] = total;
    }
}

// out[term] = the sum of partials[term, :count], or +=. blockIdx.y is the term.
template <typename Partial, typename Total>
__global__ void __launch_bounds__(MAX_THREADS) sum_partials(
    const Partial* __restrict__ partials, int count, int64 size, Total* out, int64 out_stride,
    int accumulate) {
    const int64 element = thread_in_grid();
    if (element >= size) return;
    const Partial* const first = partials + int64(blockIdx.y) * count * size + element;
    Total& total = out[blockIdx.y * out_stride + element];
    double sum = accumulate ? double(total) : 0.0;
#pragma unroll 16
    for (int i = 0; i < count; ++i) sum += first[i * size];
    total = Total(sum);
}

template <typename Result>
__global__ void __launch_bounds__(MAX_THREADS) covariance(
    const double* x_sums, const double* product_sums, const double* y_sums, double count,
    int width, Result* means, Result* covariances) {
    const int64 column = thread_in_grid();
    if (column >= width) return;
    const double x_sum = x_sums[column];
    const double centred = product_sums[column] - x_sum * y_sums[column] / count;
    means[column] = Result(x_sum / count);
    covariances[column] = Result(centred / count);
}
