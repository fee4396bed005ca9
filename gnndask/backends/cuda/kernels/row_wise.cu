// The kernels of nn/ops/row_wise.py. Each takes its op's inputs, `out`, three sizes and the op's
// fields. `group` lanes share a row, and passes after the first find it in the cache. A lane reads
// only the quads that it writes, so `out` may be an input.
#include "matrix.cuh"

// One lane's part of a row. Lanes past the last row have no columns, but still shuffle.
struct RowSlice {
    int64 row;
    int first_column;
    int end;
    int group;

    __device__ RowSlice(int rows, int width, int lanes)
        : row(thread_in_grid() >> (__ffs(lanes) - 1)),
          first_column(4 * (threadIdx.x & (lanes - 1))),
          end(row < rows ? width : 0),
          group(lanes) {}

    // The mean over the row of term(a, b), for the elements of two matrices.
    template <typename Term>
    __device__ __forceinline__ float mean(const Matrix& a, const Matrix& b, Term term) const {
        float sum = 0.0f;
        for (int column = first_column; column < end; column += 4 * group) {
            const Quad left = load_quad(a, row, column, end);
            const Quad right = load_quad(b, row, column, end);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if (column + i < end) sum += term(left.at[i], right.at[i]);
            }
        }
        return group_sum(sum, group) / float(max(end, 1));
    }

    template <typename Result>
    __device__ __forceinline__ void write(
        const Matrix& a, const Matrix& b, const Matrix& out, Result result) const {
        for (int column = first_column; column < end; column += 4 * group) {
            const Quad left = load_quad(a, row, column, end);
            const Quad right = load_quad(b, row, column, end);
            Quad quad;
#pragma unroll
            for (int i = 0; i < 4; ++i) quad.at[i] = result(left.at[i], right.at[i]);
            store_quad(out, row, column, end, quad);
        }
    }
};

struct Moments {
    float mean;
    float inverse_deviation;

    __device__ Moments(const RowSlice& slice, const Matrix& x, float epsilon) {
        const float centre = slice.mean(x, x, [](float v, float) { return v; });
        const float variance =
            slice.mean(x, x, [=](float v, float) { return (v - centre) * (v - centre); });
        mean = centre;
        inverse_deviation = 1.0f / sqrtf(variance + epsilon);
    }

    __device__ __forceinline__ float standardized(float value) const {
        return (value - mean) * inverse_deviation;
    }
};

__global__ void __launch_bounds__(MAX_THREADS) standardize(
    const Matrix x, const Matrix out, int rows, int width, int group, float epsilon) {
    const RowSlice slice(rows, width, group);
    const Moments moments(slice, x, epsilon);
    slice.write(x, x, out, [&](float v, float) { return moments.standardized(v); });
}

// With y the standardized x:  out = (g - mean(g) - y * mean(g * y)) / deviation.
__global__ void __launch_bounds__(MAX_THREADS) standardize_gradient(
    const Matrix gradient, const Matrix x, const Matrix out, int rows, int width, int group,
    float epsilon) {
    const RowSlice slice(rows, width, group);
    const Moments moments(slice, x, epsilon);
    const float shift = slice.mean(gradient, gradient, [](float g, float) { return g; });
    const float slope =
        slice.mean(gradient, x, [&](float g, float v) { return g * moments.standardized(v); });
    slice.write(gradient, x, out, [&](float g, float v) {
        return (g - shift - moments.standardized(v) * slope) * moments.inverse_deviation;
    });
}

__device__ __forceinline__ float dot_of_rows(
    const RowSlice& slice, const Matrix& a, const Matrix& b) {
    return slice.mean(a, b, [](float left, float right) { return left * right; }) * slice.end;
}

__global__ void __launch_bounds__(MAX_THREADS) normalize(
    const Matrix x, const Matrix out, int rows, int width, int group, float epsilon) {
    const RowSlice slice(rows, width, group);
    const float scale = 1.0f / sqrtf(dot_of_rows(slice, x, x) + epsilon);
    slice.write(x, x, out, [&](float v, float) { return v * scale; });
}

__global__ void __launch_bounds__(MAX_THREADS) normalize_gradient(
    const Matrix gradient, const Matrix x, const Matrix out, int rows, int width, int group,
    float epsilon) {
    const RowSlice slice(rows, width, group);
    const float scale = 1.0f / sqrtf(dot_of_rows(slice, x, x) + epsilon);
    const float slope = dot_of_rows(slice, gradient, x) * scale * scale;
    slice.write(gradient, x, out, [&](float g, float v) { return (g - v * slope) * scale; });
}

__global__ void __launch_bounds__(MAX_THREADS) elu(
    const Matrix x, const Matrix out, int rows, int width, int group) {
    RowSlice(rows, width, group).write(x, x, out, [](float v, float) {
        return v < 0.0f ? expm1f(v) : v;
    });
}

__global__ void __launch_bounds__(MAX_THREADS) elu_gradient(
    const Matrix gradient, const Matrix y, const Matrix out, int rows, int width, int group) {
    RowSlice(rows, width, group).write(gradient, y, out, [](float g, float v) {
        return v < 0.0f ? g * v + g : g;
    });
}
