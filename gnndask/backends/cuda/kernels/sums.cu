// Sums over rows, in float64 and in an order that the launch shape alone decides.
#include "map.cuh"

// Maps rows, and sums the results x as they are stored: partials[term, block] = this block's sum
// of x (term 0) and of x * y (term 1). Where y's data is null, y is x. `group` lanes lie across a
// tile of columns, and the block's groups take rows in turn.
template <int TERMS>
__global__ void __launch_bounds__(MAX_THREADS, 3) map_and_sum(
    const Map map, const IN_CONSTANT_BANK Epilogue epilogue, Salt salt, const Matrix y, int group,
    double* partials) {
    __shared__ double thread_sums[TERMS * 4][MAX_THREADS];
    const int lane = threadIdx.x % group;
    const int groups = blockDim.x / group;
    const Span span{4 * int(blockIdx.y * MAP_QUADS * group + lane), 4 * group, map.width};

    double sums[MAP_QUADS][TERMS * 4] = {};
    if (span.first < map.width) {
        const unsigned step = gridDim.x * groups;
        for (unsigned row = blockIdx.x * groups + threadIdx.x / group; row < unsigned(map.rows);
             row += step) {
            Quad x[MAP_QUADS] = {}, right[MAP_QUADS] = {};
            map_quads(map, epilogue.ops, epilogue.count, salt, row, span.first, span.step, x);
            if (map.out.is_bfloat16) {
                update_all(x, [](float v, int, int) { return low_half(to_bfloat16(v)); });
            }
            if (TERMS == 2 && y.data) load_quads(y, row, span, right);
            update_all(x, [&](float v, int q, int i) {
                sums[q][i] += v;
                if constexpr (TERMS == 2) {
                    sums[q][4 + i] += double(v) * (y.data ? right[q].at[i] : v);
                }
                return v;
            });
        }
    }

#pragma unroll
    for (int q = 0; q < MAP_QUADS; ++q) {
#pragma unroll
        for (int i = 0; i < TERMS * 4; ++i) thread_sums[i][threadIdx.x] = sums[q][i];
        __syncthreads();
        for (int i = threadIdx.x / group; i < TERMS * 4; i += groups) {
            const int column = span.column(q) + i % 4;
            if (column >= map.width) continue;
            double total = 0.0;
            for (int g = 0; g < groups; ++g) total += thread_sums[i][g * group + lane];
            partials[(int64(i / 4) * gridDim.x + blockIdx.x) * map.width + column] = total;
        }
        __syncthreads();
    }
}

// out[term] = the sum of partials[term, :count], or +=. blockIdx.y is the term. A block takes a
// warp's width of elements, and its warps share their partials.
template <typename Partial, typename Total>
__global__ void __launch_bounds__(MAX_THREADS) sum_partials(
    const Partial* __restrict__ partials, int count, int64 size, Total* out, int64 out_stride,
    int accumulate) {
    __shared__ double warp_sums[MAX_THREADS];
    const int64 element = int64(blockIdx.x) * WARP + threadIdx.x % WARP;
    double sum = 0.0;
    if (element < size) {
        const Partial* const first = partials + int64(blockIdx.y) * count * size + element;
#pragma unroll 16
        for (int i = threadIdx.x / WARP; i < count; i += blockDim.x / WARP) sum += first[i * size];
    }
    warp_sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= WARP || element >= size) return;
    for (unsigned i = threadIdx.x + WARP; i < blockDim.x; i += WARP) sum += warp_sums[i];
    Total& total = out[blockIdx.y * out_stride + element];
    total = Total(accumulate ? total + sum : sum);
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

// out = the sum of the workers' parts, in their order and their own type, as a host would add them.
// parts[me] is not read: `own` stands for it, and may be `out`.
template <typename Number>
__global__ void __launch_bounds__(MAX_THREADS) sum_in_order(
    const Number* parts, const Number* own, int me, int workers, int size, Number* out) {
    const int64 element = thread_in_grid();
    if (element >= size) return;
    Number sum = 0;
    for (int worker = 0; worker < workers; ++worker) {
        const Number part = worker == me ? own[element] : parts[int64(worker) * size + element];
        sum = worker ? sum + part : part;
    }
    out[element] = sum;
}
