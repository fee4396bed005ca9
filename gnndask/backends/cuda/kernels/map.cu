// Epilogues on their own: one over many rows, or many over a few.
#include "map.cuh"

// Maps some rows, shared out among the block's threads.
__device__ __forceinline__ void map_in_block(
    const Map& map, const EpilogueOp* ops, int count, Salt salt, int first_row, int rows) {
    const unsigned threads = (map.padded_width + 4 * MAP_QUADS - 1) / (4 * MAP_QUADS);  // to a row
    for (unsigned i = threadIdx.x; i < rows * threads; i += blockDim.x) {
        Quad quads[MAP_QUADS] = {};
        const int row = first_row + int(i / threads), first = 4 * int(i % threads);
        map_quads(map, ops, count, salt, row, first, 4 * int(threads), quads);
    }
}

__global__ void __launch_bounds__(MAX_THREADS) map_rows(
    const Map map, int rows_per_block, const IN_CONSTANT_BANK Epilogue epilogue, Salt salt) {
    const int first_row = blockIdx.x * rows_per_block;
    const int rows = min(rows_per_block, map.rows - first_row);
    map_in_block(map, epilogue.ops, epilogue.count, salt, first_row, rows);
}

constexpr int LISTED_MAPS = 16, LISTED_OPS = 32;

// A kernel's arguments are at most 4 KiB.
struct MapList {
    int count;
    int first_ops[LISTED_MAPS + 1];
    Map maps[LISTED_MAPS];
    EpilogueOp ops[LISTED_OPS];
};

// One block does small maps in turn, so each may read what the ones before it wrote.
__global__ void __launch_bounds__(MAX_THREADS) map_list(
    const IN_CONSTANT_BANK MapList listed, Salt salt) {
    for (int m = 0; m < listed.count; ++m) {
        const int first = listed.first_ops[m], count = listed.first_ops[m + 1] - first;
        map_in_block(listed.maps[m], listed.ops + first, count, salt, 0, listed.maps[m].rows);
        __syncthreads();
    }
}

constexpr int SCALAR_WORDS = 64;

struct Scalars {
    unsigned words[SCALAR_WORDS];
};

// Writes its argument to the device. Unlike a copy from pageable memory, it never waits.
__global__ void __launch_bounds__(MAX_THREADS) store_scalars(
    const IN_CONSTANT_BANK Scalars scalars, int count, unsigned* out) {
    if (int(threadIdx.x) < count) out[threadIdx.x] = scalars.words[threadIdx.x];
}
