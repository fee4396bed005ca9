// The updates of backends/protocol.py, a thread to a parameter.
#include "matrix.cuh"

// The betas come as their complements, because 1 - 0.999f is wrong in the fifth digit.
__global__ void __launch_bounds__(MAX_THREADS) adam(
    float* parameters, const float* gradient, float* first_moments, float* second_moments,
    int64 size, float step_size, float correction, float beta1_complement, float beta2_complement,
    float epsilon, float weight_decay, float gradient_scale, float shrink) {
    const int64 i = thread_in_grid();
    if (i >= size) return;
    const float parameter = parameters[i];
    const float g = gradient_scale * gradient[i] + weight_decay * parameter;
    float m = first_moments[i], v = second_moments[i];
    m += beta1_complement * (g - m);
    v += beta2_complement * (g * g - v);
    first_moments[i] = m;
    second_moments[i] = v;
    parameters[i] = shrink * parameter - step_size * m / (sqrtf(v) / correction + epsilon);
}

__global__ void __launch_bounds__(MAX_THREADS) sgd(
    float* parameters, const float* gradient, float* velocities, int64 size, float lr,
    float momentum, float weight_decay, float gradient_scale) {
    const int64 i = thread_in_grid();
    if (i >= size) return;
    const float parameter = parameters[i];
    const float g = gradient_scale * gradient[i] + weight_decay * parameter;
    const float velocity = momentum * velocities[i] + g;
    velocities[i] = velocity;
    parameters[i] = parameter - lr * velocity;
}
