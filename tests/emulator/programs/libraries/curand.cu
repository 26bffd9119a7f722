// cuRAND's generators. The output is compared with a GPU's.
#include <curand.h>
#include <curand_kernel.h>

#include "../scenario.cuh"

struct Draws { unsigned bits, poisson; double uniform, normal, log_normal; };

template <class State> __device__ void draw(State state, Draws* out) {
  skipahead(1000u, &state);
  out->bits = curand(&state), out->uniform = curand_uniform(&state), out->normal = curand_normal(&state);
  out->log_normal = curand_log_normal_double(&state, 0, 1), out->poisson = curand_poisson(&state, 100);
}
template <class State> __global__ void pseudo(Draws* out) {
  State state;
  curand_init(1234, threadIdx.x, 5, &state);
  draw(state, out + threadIdx.x);
}
__global__ void quasi(unsigned* directions, Draws* out) {
  curandStateSobol32 state;
  curand_init(directions + 32 * threadIdx.x, 5, &state);
  draw(state, out + threadIdx.x);
}

SCENARIO(in_kernels) {
  Draws* out = zeros<Draws>(32);
  auto show = [&] {
    Draws d = fetch(out + 31);
    printf("%u %u %.6f %.3f %.3f\n", d.bits, d.poisson, d.uniform, d.normal, d.log_normal);
  };
  pseudo<curandState><<<1, 32>>>(out), show();
  pseudo<curandStatePhilox4_32_10_t><<<1, 32>>>(out), show();
  pseudo<curandStateMRG32k3a><<<1, 32>>>(out), show();
  curandDirectionVectors32_t* vectors;
  CHECK(!curandGetDirectionVectors32(&vectors, CURAND_DIRECTION_VECTORS_32_JOEKUO6));
  unsigned* directions = zeros<unsigned>(32 * 32);
  cudaMemcpy(directions, vectors, 32 * sizeof *vectors, cudaMemcpyHostToDevice);
  quasi<<<1, 32>>>(directions, out), show();
}

SCENARIO(from_the_host) {
  constexpr int COUNT = 300000;
  float* numbers = zeros<float>(COUNT);
  for (curandRngType_t type :
       {CURAND_RNG_PSEUDO_DEFAULT, CURAND_RNG_PSEUDO_PHILOX4_32_10, CURAND_RNG_PSEUDO_MRG32K3A,
        CURAND_RNG_PSEUDO_MTGP32, CURAND_RNG_QUASI_SOBOL32}) {
    curandGenerator_t generator;
    CHECK(!curandCreateGenerator(&generator, type));
    printf("%d", curandSetPseudoRandomGeneratorSeed(generator, 7));
    CHECK(!curandGenerateUniform(generator, numbers, COUNT));
    printf(" %.6f %.6f", fetch(numbers + 1), fetch(numbers + COUNT - 1));
    CHECK(!curandGenerateNormal(generator, numbers, 1000, 0, 1));
    printf(" %.3f %d\n", fetch(numbers + 999), curandGenerateNormal(generator, numbers, 3, 0, 1));
    CHECK(!curandDestroyGenerator(generator));
  }
}

SCENARIO(captured) {
  float* numbers = zeros<float>(4);
  curandGenerator_t generator;
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  CHECK(!curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT) && !curandSetStream(generator, stream));
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  curandGenerateUniform(generator, numbers, 4);  // unsure
}
