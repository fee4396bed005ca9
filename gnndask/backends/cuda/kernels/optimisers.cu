// The updates of backends/protocol.py, a thread to a parameter.
#include "matrix.cuh"

// Mirrored by AdamScalars and SgdScalars in nn/optimizers.py.
struct AdamScalars {
    float gradient_scale, weight_decay, step_size, correction;
    float beta1_complement, beta2_complement, epsilon, shrink;
};

struct SgdScalars {
    float gradient_scale, weight_decay, lr, momentum;
};

__global__ void __launch_bounds__(MAX_THREADS) adam(
    float* parameters, const float* gradient, float* first_moments, float* second_moments,
    const float* scalars, int64 size) {
    const int64 i = thread_in_grid();
    if (i >= size) return;
    const AdamScalars s = *reinterpret_cast<const AdamScalars*>(scalars);
    const float parameter = parameters[i];
    const float g = s.gradient_scale * gradient[i] + s.weight_decay * parameter;
    float m = first_moments[i], v = second_moments[i];
    m += s.beta1_complement * (g - m);
    v += s.beta2_complement * (g * g - v);
    first_moments[i] = m;
    second_moments[i] = v;
    parameters[i] = s.shrink * parameter - s.step_size * m / (sqrtf(v) / s.correction + s.epsilon);
}

__global__ void __launch_bounds__(MAX_THREADS) sgd(
    float* parameters, const float* gradient, float* velocities, const float* scalars, int64 size) {
    const int64 i = thread_in_grid();
    if (i >= size) return;
    const SgdScalars s = *reinterpret_cast<const SgdScalars*>(scalars);
    const float parameter = parameters[i];
    const float g = s.gradient_scale * gradient[i] + s.weight_decay * parameter;
    const float velocity = s.momentum * velocities[i] + g;
    velocities[i] = velocity;
    parameters[i] = parameter - s.lr * velocity;
}

__global__ void __launch_bounds__(MAX_THREADS) clip_scale(
    const double* squares, int count, double limit, float* scale) {
    if (threadIdx.x > 0) return;
    double total = 0.0;
    for (int i = 0; i < count; ++i) total += squares[i];
    const double share = limit / (*scale * sqrt(total) + 1e-6);
    if (!(share >= 1.0)) *scale = float(*scale * share);
}
