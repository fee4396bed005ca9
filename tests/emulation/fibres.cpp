// Runs a grid on the calling thread: block by block, with a fibre for each CUDA thread.
//
// Fibres are made with makecontext and switched with _longjmp, which unlike swapcontext makes no
// system call. A warp's lanes take turns, each up to its next shuffle, barrier or end.
#include <setjmp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <memory>

#include "cuda.h"

__thread dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 64 * 1024, FAILURE_BYTES = 256;

enum class Stop { ENDED, SHUFFLE, BARRIER, FAILED };

struct Fibre {
    jmp_buf resume;
    Stop stop;
    int line;
    unsigned shuffles;
};

struct Block {
    Fibre fibres[MAX_THREADS];
    unsigned made = 0;
    char* stacks = static_cast<char*>(mmap(nullptr, MAX_THREADS * STACK_BYTES,
                                           PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    jmp_buf scheduler;
    // Two sets, since a lane offers its next value before the others have taken its last.
    unsigned long long offered[2][WARP];
    void (*thread)(void**);
    void** arguments;
    char* failure;

    ~Block() { munmap(stacks, MAX_THREADS * STACK_BYTES); }
};

__thread Block* block;

[[gnu::noinline]] void switch_fibre(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

void pause(Stop stop, int line) {
    Fibre& fibre = block->fibres[threadIdx.x];
    fibre.stop = stop;
    fibre.line = line;
    switch_fibre(fibre.resume, block->scheduler);
}

void report(const char* problem, int line) {
    snprintf(block->failure, FAILURE_BYTES, "%s at line %d, in thread %u of block (%u, %u)",
             problem, line, threadIdx.x, blockIdx.x, blockIdx.y);
}

void fail(const char* problem, int line) {
    report(problem, line);
    pause(Stop::FAILED, line);
}

void fibre_main() {
    while (true) {
        pause(Stop::ENDED, 0);
        block->thread(block->arguments);
    }
}

[[gnu::noinline]] void make_fibre(unsigned number) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = block->stacks + number * STACK_BYTES;
    context.uc_stack.ss_size = STACK_BYTES - number % 64 * 64;  // spreads the tops over the cache
    context.uc_link = nullptr;
    makecontext(&context, fibre_main, 0);
    threadIdx = {number, 0, 0};
    if (!_setjmp(block->scheduler)) setcontext(&context);
}

unsigned nth(unsigned i, unsigned count, bool backwards) { return backwards ? count - 1 - i : i; }

bool stopped_together(const Fibre& a, const Fibre& b) {
    if (a.stop == b.stop && a.line == b.line) return true;
    report("not every thread reached the shuffle or barrier", a.line ? a.line : b.line);
    return false;
}

// Runs a warp to its next barrier or its end.
bool run_warp(unsigned first, bool backwards) {
    Fibre* const lanes = block->fibres + first;
    do {
        for (unsigned i = 0; i < WARP; ++i) {
            const unsigned lane = nth(i, WARP, backwards);
            threadIdx.x = first + lane;
            switch_fibre(block->scheduler, lanes[lane].resume);
            if (lanes[lane].stop == Stop::FAILED) return false;
            if (!stopped_together(lanes[lane], lanes[nth(0, WARP, backwards)])) return false;
        }
    } while (lanes->stop == Stop::SHUFFLE);
    return true;
}

bool run_block(bool backwards) {
    const unsigned warps = blockDim.x / WARP;
    const Fibre& leader = block->fibres[nth(0, warps, backwards) * WARP];
    do {
        for (unsigned i = 0; i < warps; ++i) {
            const unsigned first = nth(i, warps, backwards) * WARP;
            if (!run_warp(first, backwards)) return false;
            if (!stopped_together(block->fibres[first], leader)) return false;
        }
    } while (leader.stop == Stop::BARRIER);
    return true;
}

}  // namespace

unsigned long long emulation::exchange(
    unsigned mask, unsigned long long bits, unsigned source, int line) {
    if (mask != 0xffffffffu) fail("a shuffle of part of a warp", line);
    unsigned long long* const offered = block->offered[block->fibres[threadIdx.x].shuffles++ % 2];
    offered[threadIdx.x % WARP] = bits;
    pause(Stop::SHUFFLE, line);
    return offered[source];
}

void emulation::barrier(int line) { pause(Stop::BARRIER, line); }

int emulation::launch(void (*thread)(void**), void** arguments, dim3 grid, unsigned threads,
                      bool backwards, char* failure) {
    static thread_local const std::unique_ptr<Block> own = std::make_unique<Block>();
    block = own.get();
    block->thread = thread;
    block->arguments = arguments;
    block->failure = failure;
    while (block->made < threads) make_fibre(block->made++);
    for (unsigned i = 0; i < threads; ++i) block->fibres[i].shuffles = 0;

    gridDim = grid;
    blockDim = {threads, 1, 1};
    for (unsigned y = 0; y < grid.y; ++y) {
        for (unsigned x = 0; x < grid.x; ++x) {
            blockIdx = {nth(x, grid.x, backwards), nth(y, grid.y, backwards), 0};
            if (!run_block(backwards)) {
                block->made = 0;  // some fibres are stuck inside the kernel
                return 1;
            }
        }
    }
    return 0;
}

// Kernels are built with -fsanitize=alignment,null, whose checks call this. A CPU forgives a
// misaligned load that is fatal on a GPU.
struct SourceLocation {
    const char* file;
    int line;
};

extern "C" void __ubsan_handle_type_mismatch_v1(const SourceLocation* where, const void* address) {
    fail(address ? "a misaligned address" : "a null pointer", where->line);
}
