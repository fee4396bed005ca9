// out[r] = epilogue(source[r]), or of source[index[r]]. Columns from `width` to `padded_width`
// become zero. A thread reads only the quad that it writes, so `out` may be an input.
#include "epilogue.cuh"

__global__ void __launch_bounds__(MAX_THREADS) map_rows(
    const Matrix source, const int* index, const Matrix out, int start, int rows, int width,
    int padded_width, int rows_per_block, const IN_CONSTANT_BANK Epilogue epilogue, uint64 salt) {
    const unsigned quads = (padded_width + 3) / 4;
    const int first_row = blockIdx.x * rows_per_block;
    const unsigned block_quads = min(rows_per_block, rows - first_row) * quads;
    for (unsigned i = threadIdx.x; i < block_quads; i += blockDim.x) {
        const Place place{start, first_row + int(i / quads), int(i % quads) * 4, width};
        const int source_row = index ? index[place.row] : place.row;
        Quad quad = source_row < 0 ? Quad{} : load_quad(source, source_row, place.column, width);
        apply_epilogue(epilogue, salt, place, quad);
        update(quad, [&](float v, int j) { return place.column + j < width ? v : 0.0f; });
        store_quad(out, place.row, place.column, padded_width, quad);
    }
}
