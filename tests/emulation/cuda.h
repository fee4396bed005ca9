// As much of CUDA C++ as the kernels use, for g++. It includes nothing, so that it builds quickly.
#pragma once

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static __thread  // an operating-system thread runs one block at a time

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct dim3 { unsigned x, y, z; };

// Defined in fibres.cpp.
extern __thread dim3 threadIdx, blockIdx, blockDim, gridDim;
namespace emulation {
unsigned long long exchange(unsigned mask, unsigned long long bits, unsigned source, int line);
void barrier(int line);
int launch(void (*thread)(void**), void** arguments, dim3 grid, unsigned threads, bool backwards,
           char* failure);
}  // namespace emulation

template <typename To, typename From>
inline To same_bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

template <typename T>
inline T __shfl_sync(unsigned mask, T value, int lane, int width, int line = __builtin_LINE()) {
    const unsigned source = (threadIdx.x % 32 & ~(width - 1)) | (lane & (width - 1));
    return same_bits<T>(
        emulation::exchange(mask, same_bits<unsigned long long>(value), source, line));
}

template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int lanes, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, (threadIdx.x % 32) ^ lanes, 32, line);
}

inline void __syncthreads(int line = __builtin_LINE()) { emulation::barrier(line); }

// Fibres switch only at shuffles and barriers, so a plain update is atomic.
template <typename T>
inline T atomicAdd(T* address, T value) {
    const T old = *address;
    *address = old + value;
    return old;
}

template <typename T> inline T __ldg(const T* address) { return *address; }
template <typename T> inline T __ldcs(const T* address) { return *address; }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
extern "C" float expf(float) noexcept;
extern "C" float logf(float) noexcept;
extern "C" float log1pf(float) noexcept;
extern "C" float expm1f(float) noexcept;
extern "C" float powf(float, float) noexcept;
extern "C" float fmaxf(float, float) noexcept;
extern "C" float fabsf(float) noexcept;
extern "C" float sqrtf(float) noexcept;
extern "C" double exp(double) noexcept;
extern "C" double log(double) noexcept;
extern "C" double sqrt(double) noexcept;
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }

namespace emulation {

// A parameter's type as NumPy spells it, with 'V' for a struct.
struct Parameter {
    int is_pointer;
    int kind;
    int size;  // of the value, or of what it points to
};

template <typename T> constexpr Parameter parameter{0, 'V', sizeof(T)};
template <> constexpr Parameter parameter<float>{0, 'f', 4};
template <> constexpr Parameter parameter<double>{0, 'f', 8};
template <> constexpr Parameter parameter<int>{0, 'i', 4};
template <> constexpr Parameter parameter<long long>{0, 'i', 8};
template <> constexpr Parameter parameter<unsigned char>{0, 'u', 1};
template <> constexpr Parameter parameter<unsigned short>{0, 'u', 2};
template <> constexpr Parameter parameter<unsigned>{0, 'u', 4};
template <> constexpr Parameter parameter<unsigned long long>{0, 'u', 8};
template <typename T> constexpr Parameter parameter<T*>{1, parameter<T>.kind, sizeof(T)};
template <typename T> constexpr Parameter parameter<const T*> = parameter<T*>;

template <typename... Types>
int describe(void (*)(Types...), Parameter* parameters) {
    ((*parameters++ = parameter<Types>), ...);
    return sizeof...(Types);
}

template <int... Positions> struct Sequence {};

template <typename... Types, int... Positions>
inline void call(void (*kernel)(Types...), void** arguments, Sequence<Positions...>) {
    kernel(*static_cast<Types*>(arguments[Positions])...);
}

template <typename... Types>
inline void call(void (*kernel)(Types...), void** arguments) {
    call(kernel, arguments, Sequence<__integer_pack(int(sizeof...(Types)))...>{});
}

}  // namespace emulation

// What ctypes calls. Arguments come as they do to cuLaunchKernel: a pointer to each.
#define EXPORT_KERNEL(...)                                                                      \
    extern "C" int describe_kernel(emulation::Parameter* parameters) {                          \
        return emulation::describe(__VA_ARGS__, parameters);                                    \
    }                                                                                           \
    extern "C" int launch_kernel(void** arguments, unsigned columns, unsigned rows,             \
                                 unsigned threads, int backwards, char* failure) {              \
        const auto thread = [](void** values) { emulation::call(__VA_ARGS__, values); };        \
        return emulation::launch(thread, arguments, {columns, rows, 1}, threads, backwards,     \
                                 failure);                                                      \
    }
