// Moves a batch of a relation's rows from or to their nodes; see backends/relational.py.
#include "matrix.cuh"

// Adds the batch to its rows of `whole`, or else fills it from them. A thread takes one quad.
__global__ void __launch_bounds__(MAX_THREADS) move_rows(
    const Matrix batch, const Matrix whole, const int* index, int rows, int width, int start,
    int add) {
    const int quads = (width + 3) / 4;
    const int64 row = thread_in_grid() / quads;
    if (row >= rows) return;
    const int column = 4 * int(thread_in_grid() % quads), node = index[row] - start;
    Quad quad = load_quad(whole, node, column, width);
    if (add) {
        const Quad more = load_quad(batch, row, column, width);
        update(quad, [&](float sum, int i) { return sum + more.at[i]; });
        store_quad(whole, node, column, width, quad);
    } else {
        store_quad(batch, row, column, width, quad);
    }
}
