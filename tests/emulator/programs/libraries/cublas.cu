// cuBLAS against plain loops. Values are small integers, so every type computes exactly.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <complex>
#include <vector>

#include "../scenario.cuh"

using Number = std::complex<double>;
Number get(float x) { return x; }
Number get(double x) { return x; }
Number get(int x) { return x; }
Number get(half x) { return __half2float(x); }
Number get(nv_bfloat16 x) { return __bfloat162float(x); }
Number get(cuComplex x) { return {x.x, x.y}; }
Number get(cuDoubleComplex x) { return {x.x, x.y}; }
template <class T> T make(float real, float = 0) { return T(real); }
template <> cuComplex make(float real, float imaginary) { return {real, imaginary}; }
template <> cuDoubleComplex make(float real, float imaginary) { return {real, imaginary}; }

cublasHandle_t h = [] { cublasHandle_t made; return cublasCreate(&made), made; }();
constexpr cublasOperation_t PLAIN = CUBLAS_OP_N, OPERATIONS[] = {CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C};
#define OK(call) CHECK((call) == CUBLAS_STATUS_SUCCESS)

template <class T> struct Buffer {
  std::vector<T> first;  // what it held at the start
  T* p;
  Buffer(std::vector<T> values) : first(values), p(zeros<T>(values.size())) {
    OK(cublasSetVector(first.size(), sizeof(T), first.data(), 1, p, 1));
  }
  Buffer(int count) : Buffer(some(count)) {}
  static std::vector<T> some(int count) {
    static unsigned state;
    auto next = [] { return int((state = state * 1664525 + 1013904223) >> 28) % 5 - 2; };
    std::vector<T> values;
    for (int real; count--;) real = next(), values.push_back(make<T>(real, next()));
    return values;
  }
  Number was(int i) const { return get(first[i]); }
  Number is(int i) const { return get(fetch(p + i)); }
  Number was(cublasOperation_t op, int row, int column, int leading, int start = 0) const {
    Number value = was(start + (op ? column + row * leading : row + column * leading));
    return op == CUBLAS_OP_C ? conj(value) : value;
  }
};

// `run` multiplies `count` matrices of 3 by 8 and 8 by 4, which are 96 elements apart and have 12 rows each.
template <class In, class Out, class Scale, class Run>
void check_gemm(int count, Run run, int operations = 9) {
  for (int which = 0; which < operations; ++which) {
    cublasOperation_t op_a = OPERATIONS[(which + 1) % 3], op_b = OPERATIONS[which / 3];
    Buffer<In> a(96 * count), b(96 * count);
    Buffer<Out> c(96 * count);
    Scale alpha = make<Scale>(2, 1), beta = make<Scale>(-1, 3);
    OK(run(op_a, op_b, &alpha, a.p, b.p, &beta, c.p));
    for (int at = 0; at < 96 * count; ++at) {
      int start = at / 96 * 96, row = at % 12, column = at % 96 / 12;
      Number sum = 0, expected = c.was(at);
      for (int i = 0; i < 8 && row < 3 && column < 4; ++i) {
        sum += a.was(op_a, row, i, 12, start) * b.was(op_b, i, column, 12, start);
        expected = get(alpha) * sum + get(beta) * c.was(at);
      }
      CHECK(c.is(at) == expected);
    }
  }
}

template <class T> T** both(T* p) { return Buffer<T*>(std::vector<T*>{p, p + 96}).p; }
#define GEMM(name, ...)                                                     \
  [](auto op_a, auto op_b, auto alpha, auto a, auto b, auto beta, auto c) { \
    return name(h, op_a, op_b, 3, 4, 8, alpha, __VA_ARGS__);                \
  }
#define CHECK_MIXED(In, in, Out, out, Scale, compute) \
  check_gemm<In, Out, Scale>(                         \
      1, GEMM(cublasGemmEx, a, in, 12, b, in, 12, beta, c, out, 12, compute, CUBLAS_GEMM_DEFAULT), 1)

SCENARIO(gemm) {
  using Z = cuDoubleComplex;
  check_gemm<float, float, float>(1, GEMM(cublasSgemm, a, 12, b, 12, beta, c, 12));
  check_gemm<double, double, double>(1, GEMM(cublasDgemm, a, 12, b, 12, beta, c, 12), 1);
  check_gemm<half, half, half>(1, GEMM(cublasHgemm, a, 12, b, 12, beta, c, 12), 2);
  check_gemm<cuComplex, cuComplex, cuComplex>(1, GEMM(cublasCgemm, a, 12, b, 12, beta, c, 12));
  check_gemm<Z, Z, Z>(2, GEMM(cublasZgemmStridedBatched, a, 12, 96, b, 12, 96, beta, c, 12, 96, 2), 2);
  check_gemm<float, float, float>(2, GEMM(cublasSgemmBatched, both(a), 12, both(b), 12, beta, both(c), 12, 2),
                                  2);
  CHECK_MIXED(half, CUDA_R_16F, float, CUDA_R_32F, float, CUBLAS_COMPUTE_32F);
  CHECK_MIXED(nv_bfloat16, CUDA_R_16BF, nv_bfloat16, CUDA_R_16BF, float, CUDA_R_32F);
  CHECK_MIXED(signed char, CUDA_R_8I, int, CUDA_R_32I, int, CUBLAS_COMPUTE_32I);
}

SCENARIO(level2) {
  cuComplex alpha{2, 1}, beta{-1, 3};
  for (cublasOperation_t op : OPERATIONS) {
    int rows = op ? 4 : 3, columns = 7 - rows;
    Buffer<cuComplex> a(20), b(20), c(20), x(8), y(4);
    OK(cublasCgemv(h, op, 3, 4, &alpha, a.p, 5, x.p, 2, &beta, y.p, -1));
    OK(cublasCgeam(h, op, PLAIN, rows, columns, &alpha, a.p, 5, &beta, b.p, 5, c.p, 5));
    for (int row = 0; row < rows; ++row) {
      Number sum = 0;
      for (int i = 0; i < columns; ++i) {
        sum += a.was(op, row, i, 5) * x.was(2 * i);
        CHECK(c.is(row + 5 * i) == get(alpha) * a.was(op, row, i, 5) + get(beta) * b.was(row + 5 * i));
      }
      CHECK(y.is(rows - 1 - row) == get(alpha) * sum + get(beta) * y.was(rows - 1 - row));
    }
    OK(cublasCgerc(h, 3, 4, &alpha, x.p, 1, x.p, 2, a.p, 5));
    CHECK(a.is(2 + 5 * 3) == a.was(2 + 5 * 3) + get(alpha) * x.was(2) * conj(x.was(6)));
  }
}

SCENARIO(level1) {
  Buffer<float> x({3, 9, -4, 9, 12, 9}), y({1, 2, 3});
  float result, two = 2, zero = 0, one = 1;
  int index;
  CHECK(!cublasSnrm2(h, 3, x.p, 2, &result) && fabs(result - 13) < 1e-5);
  CHECK(!cublasSasum(h, 3, x.p, 2, &result) && result == 19);
  CHECK(!cublasSdot(h, 3, x.p, 2, y.p, -1, &result) && result == 9 - 8 + 12);
  CHECK(!cublasIsamax(h, 4, x.p, 1, &index) && index == 2);
  CHECK(!cublasIsamin(h, 5, x.p + 1, 1, &index) && index == 2);
  CHECK(!cublasSaxpy(h, 3, &two, x.p, 2, y.p, 1) && y.is(1) == -6.);
  CHECK(!cublasSscal(h, 2, &two, y.p, 2) && y.is(1) == -6. && y.is(2) == 54.);
  CHECK(!cublasSswap(h, 2, x.p, 1, y.p, 1) && x.is(1) == -6. && y.is(1) == 9.);
  CHECK(!cublasSrot(h, 2, x.p, 1, y.p, 1, &zero, &one) && x.is(1) == 9. && y.is(1) == 6.);
  CHECK(!cublasScopy(h, 3, x.p + 3, 1, y.p, 1) && y.is(1) == 12. && x.is(4) == 12.);
  float a = 3, b = 4, c, s;
  CHECK(!cublasSrotg(h, &a, &b, &c, &s) && fabs(a - 5) + fabs(c - 0.6) + fabs(s - 0.8) < 1e-5);

  Buffer<cuDoubleComplex> z(std::vector<cuDoubleComplex>{{3, 4}, {-6, 0}});
  cuDoubleComplex product, i{0, 1};
  double size;
  CHECK(!cublasZdotc(h, 1, z.p, 1, z.p, 1, &product) && get(product) == 25.);
  CHECK(!cublasZdotu(h, 1, z.p, 1, z.p, 1, &product) && get(product) == Number(-7, 24));
  CHECK(!cublasDzasum(h, 2, z.p, 1, &size) && size == 13);
  CHECK(!cublasIzamax(h, 2, z.p, 1, &index) && index == 1);
  CHECK(!cublasZscal(h, 2, &i, z.p, 1) && z.is(0) == Number(-4, 3));
  Buffer<half> halves(std::vector<half>{3.f, 4.f});
  half norm;
  CHECK(!cublasNrm2Ex(h, 2, halves.p, CUDA_R_16F, 1, &norm, CUDA_R_16F, CUDA_R_32F) && get(norm) == 5.);

  Buffer<double> v({1., 2., 0.});
  OK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
  CHECK(!cublasDdot(h, 2, v.p, 1, v.p, 1, v.p + 2) && !cublasDscal(h, 2, v.p + 2, v.p, 1) && v.is(1) == 10.);
}

// One entry of the product of two square matrices that are each filled with one number.
template <class T, class Scale>
double filled(float left, float right, cudaDataType type, cublasComputeType_t how) {
  constexpr int SIZE = 256;
  Buffer<T> a(std::vector<T>(SIZE * SIZE, left)), b(std::vector<T>(SIZE * SIZE, right)), c(SIZE * SIZE);
  Scale one = 1.f, zero = 0.f;
  OK(cublasGemmEx(h, PLAIN, PLAIN, SIZE, SIZE, SIZE, &one, a.p, type, SIZE, b.p, type, SIZE, &zero, c.p, type,
                  SIZE, how, CUBLAS_GEMM_DEFAULT));
  return c.is(0).real();
}

// A loop of additions in floats would be off by more.
SCENARIO(long_sums) {
  constexpr int COUNT = 1 << 19;
  Buffer<float> x(std::vector<float>(COUNT, 0.1f)), ones(std::vector<float>(COUNT, 1));
  float dot, sum;
  OK(cublasSdot(h, COUNT, x.p, 1, ones.p, 1, &dot));
  OK(cublasSasum(h, COUNT, x.p, 1, &sum));
  CHECK(fabs(dot / (0.1 * COUNT) - 1) < 2e-6 && fabs(sum / (0.1 * COUNT) - 1) < 2e-6);
}

// Two products of 8 by 16 and 16 by 24, by cuBLASLt. A is stored transposed.
struct Light {
  static constexpr int M = 8, N = 24, K = 16, STEP = 512, COUNT = 2;
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t layouts[3];
  bool by_rows;

  Light(cudaDataType type, cublasLtOrder_t order) : by_rows(order == CUBLASLT_ORDER_ROW) {
    OK(cublasLtCreate(&handle));
    OK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    const int sizes[3][2] = {{K, M}, {K, N}, {M, N}}, count = COUNT;
    const int64_t step = STEP;
    for (int i = 0; i < 3; ++i) {
      OK(cublasLtMatrixLayoutCreate(&layouts[i], type, sizes[i][0], sizes[i][1], sizes[i][by_rows]));
      OK(cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_ORDER, &order, 4));
      OK(cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, 4));
      OK(cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step, 8));
    }
  }
  ~Light() {
    for (auto layout : layouts) OK(cublasLtMatrixLayoutDestroy(layout));
    OK(cublasLtMatmulDescDestroy(product));
    OK(cublasLtDestroy(handle));
  }
  template <class T> void set(cublasLtMatmulDescAttributes_t which, T value) {
    OK(cublasLtMatmulDescSetAttribute(product, which, &value, sizeof value));
  }
  int at(int batch, int row, int column, int rows, int columns) const {
    return batch * STEP + (by_rows ? row * columns + column : row + column * rows);
  }
  void run(const void* a, const void* b, const void* c, void* d) {
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    const float alpha = 0.25f, beta = -1;
    auto [x, y, z] = layouts;
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulAlgoGetHeuristic(handle, product, x, y, z, z, preference, 1, &best, &found));  // epilogue
    CHECK(found == 1 && !cublasLtMatmulPreferenceDestroy(preference));
    OK(cublasLtMatmul(handle, product, &alpha, a, x, b, y, &beta, c, z, d, z, &best.algo, 0, 0, 0));  // light
  }
};

template <class T> void check_light(cudaDataType type, cublasLtOrder_t order, cublasLtEpilogue_t epilogue) {
  constexpr int M = Light::M, N = Light::N, K = Light::K, SIZE = Light::COUNT * Light::STEP;
  Light light(type, order);
  Buffer<T> a(SIZE), b(SIZE), c(SIZE), d(SIZE), bias(M);
  light.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  if (epilogue & CUBLASLT_EPILOGUE_BIAS) light.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.p);
  light.run(a.p, b.p, c.p, d.p);
  for (int i = 0; i < Light::COUNT * M * N; i += 5) {
    int batch = i / (M * N), row = i % M, column = i / M % N, place = light.at(batch, row, column, M, N);
    Number sum = 0;
    for (int k = 0; k < K; ++k)
      sum += a.was(light.at(batch, k, row, K, M)) * b.was(light.at(batch, k, column, K, N));
    double x = (sum / 4. - c.was(place) + (epilogue & CUBLASLT_EPILOGUE_BIAS ? bias.was(row) : 0)).real();
    if (epilogue & CUBLASLT_EPILOGUE_RELU) x = fmax(x, 0);
    if (epilogue & CUBLASLT_EPILOGUE_GELU) x *= erfc(-x / sqrt(2)) / 2;  // cuBLASLt approximates this
    CHECK(fabs(d.is(place).real() - x) < 0.002 && c.is(place) == c.was(place));
  }
}

SCENARIO(light) {
  check_light<float>(CUDA_R_32F, CUBLASLT_ORDER_ROW, CUBLASLT_EPILOGUE_DEFAULT);
  check_light<float>(CUDA_R_32F, CUBLASLT_ORDER_COL, CUBLASLT_EPILOGUE_GELU_BIAS);
  check_light<half>(CUDA_R_16F, CUBLASLT_ORDER_COL, CUBLASLT_EPILOGUE_RELU_BIAS);
  check_light<nv_bfloat16>(CUDA_R_16BF, CUBLASLT_ORDER_COL, CUBLASLT_EPILOGUE_BIAS);
}
SCENARIO(short_bias) {
  Light light(CUDA_R_32F, CUBLASLT_ORDER_COL);
  light.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  light.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, zeros<float>(Light::M - 1));
  float* x = zeros<float>(1024);
  light.run(x, x, x, zeros<float>(1024));
}
SCENARIO(gradient) {
  Light light(CUDA_R_32F, CUBLASLT_ORDER_COL);
  light.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DGELU);
  light.run(0, 0, 0, 0);
}

// The output is compared with a GPU's.
SCENARIO(edges) {
#define SHOW(...) printf("%s: %.9g\n", #__VA_ARGS__, double(__VA_ARGS__))
  constexpr float FINE = 1 + 1.f / 4096;
  SHOW(filled<float, float>(FINE, 1, CUDA_R_32F, CUBLAS_COMPUTE_32F));
  SHOW(filled<float, float>(FINE, 1, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32));
  SHOW(filled<float, float>(1 + 3.f / 4096, 1, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32));
  SHOW(filled<float, float>(1 + 1.f / 512, 1, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_16BF));
  SHOW(filled<float, float>(1e6, 1, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_16F));
  SHOW(filled<half, half>(0.1, 1, CUDA_R_16F, CUBLAS_COMPUTE_16F));
  SHOW(filled<half, float>(0.1, 1, CUDA_R_16F, CUBLAS_COMPUTE_32F));
  OK(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
  SHOW(filled<float, float>(FINE, 1, CUDA_R_32F, CUBLAS_COMPUTE_32F));
  OK(cublasSetMathMode(h, CUBLAS_DEFAULT_MATH));

  Buffer<float> x(std::vector<float>(64, 1)), y(64), nan(std::vector<float>(64, NAN));
  float one = 1, zero = 0, result = 7;
  int index = 7;
  auto sgemm = [&](int m, int k, int lda, int ldb, int ldc) {
    return cublasSgemm(h, PLAIN, CUBLAS_OP_T, m, 2, k, &one, x.p, lda, x.p, ldb, &zero, y.p, ldc);
  };
  SHOW(sgemm(3, 4, 2, 2, 3)), SHOW(sgemm(3, 4, 3, 1, 3)), SHOW(sgemm(3, 4, 3, 2, 2)),
      SHOW(sgemm(-1, 4, 3, 2, 3));
  SHOW(sgemm(0, 4, 1, 2, 1)), SHOW(sgemm(0, 4, 0, 2, 0)), SHOW(sgemm(3, 0, 3, 2, 3)), SHOW(y.is(0).real());
  SHOW(cublasSgemm(h, PLAIN, PLAIN, 2, 2, 2, &one, x.p, 2, x.p, 2, &zero, nan.p, 2)), SHOW(nan.is(3).real());
  SHOW(cublasSgemm(h, PLAIN, PLAIN, 2, 2, 2, &zero, nan.p + 8, 2, x.p, 2, &one, nan.p, 2)),
      SHOW(nan.is(3).real());
  SHOW(cublasSgemm(nullptr, PLAIN, PLAIN, 2, 2, 2, &one, x.p, 2, x.p, 2, &zero, y.p, 2));
  SHOW(cublasSgemv(h, PLAIN, 2, 2, &one, x.p, 2, x.p, 0, &zero, y.p, 1));
  SHOW(cublasSgemv(h, PLAIN, 2, 0, &one, x.p, 2, x.p, 1, &zero, nan.p, 1)), SHOW(nan.is(0).real());
  SHOW(cublasSgeam(h, CUBLAS_OP_T, PLAIN, 2, 2, &one, y.p, 2, &zero, x.p, 2, y.p, 2));
  SHOW(cublasSgeam(h, PLAIN, CUBLAS_OP_T, 2, 2, &one, x.p, 2, &zero, y.p, 2, y.p, 2));
  SHOW(cublasSgeam(h, CUBLAS_OP_T, PLAIN, 2, 3, &one, x.p, 3, &zero, nullptr, 2, y.p, 2));
  SHOW(cublasSgeam(h, CUBLAS_OP_T, PLAIN, 2, 3, &one, x.p, 3, &zero, nullptr, 1, y.p, 2));
  SHOW(cublasSscal(h, 1, &zero, nan.p + 16, 1)), SHOW(std::isnan(nan.is(16).real()));
  SHOW(cublasSaxpy(h, 1, &zero, nan.p + 17, 1, x.p, 1)), SHOW(std::isnan(x.is(0).real()));
  SHOW(cublasSdot(h, 0, x.p, 1, x.p, 1, &result)), SHOW(result);
  SHOW(cublasSdot(h, 3, x.p + 1, 0, x.p + 1, 1, &result)), SHOW(result);
  SHOW(cublasSnrm2(h, 4, x.p + 1, -1, &result)), SHOW(result);
  SHOW(cublasSasum(h, 4, x.p + 1, 0, &result)), SHOW(result);
  SHOW(cublasIsamax(h, 0, x.p, 1, &index)), SHOW(index);
  SHOW(cublasSetVector(2, 4, &one, 0, x.p, 1));

  // The status for each compute type, with these types of A and B, and of C.
  const cudaDataType types[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F,
                                CUDA_R_8I,  CUDA_R_32I,  CUDA_C_32F};
  char* bytes = zeros<char>(1 << 14);
  double scale[2] = {};
  memset(scale, 0x3c, sizeof scale);
  for (int compute : {64, 65, 68, 69, 74, 75, 77, 70, 71, 72, 73}) {
    printf("compute type %d takes", compute);
    for (cudaDataType in : types)
      for (cudaDataType out : types)
        if (!cublasGemmEx(h, CUBLAS_OP_T, PLAIN, 16, 16, 16, scale, bytes, in, 16, bytes, in, 16, scale,
                          bytes + 8192, out, 16, cublasComputeType_t(compute), CUBLAS_GEMM_DEFAULT))
          printf(" %d:%d", in, out);
    printf("\n");
  }
  for (int leading : {16, 17, 20})
    for (cublasOperation_t op : {PLAIN, CUBLAS_OP_T})
      printf(
          "%d%s",
          cublasGemmEx(h, op, PLAIN, 15, 15, 15, scale, bytes, CUDA_R_8I, leading, bytes, CUDA_R_8I, leading,
                       scale, bytes + 8192, CUDA_R_32I, leading, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT),
          op ? "\n" : " ");
}

// Whether TF32 rounds, and what sums in half precision come to.
SCENARIO(shapes) {
  constexpr int COUNT = 1 << 16, SHAPES[][3] = {{1, 256, 256}, {256, 1, 256}, {256, 256, 1}, {2, 2, 2},
                                                {17, 17, 17}, {127, 65, 33}, {128, 128, 128}};
  Buffer<float> a(std::vector<float>(COUNT, 1 + 1.f / 4096)), b(std::vector<float>(COUNT, 1)), c(COUNT);
  Buffer<half> x(std::vector<half>(COUNT, 0.1f)), y(std::vector<half>(COUNT, 1.f)), z(COUNT);
  float one = 1, zero = 0;
  half half_one = 1.f, half_zero = 0.f;
  for (auto [m, n, k] : SHAPES) {
    OK(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
    OK(cublasSgemm(h, PLAIN, PLAIN, m, n, k, &one, a.p, m, b.p, k, &zero, c.p, m));
    OK(cublasSetMathMode(h, CUBLAS_DEFAULT_MATH));
    OK(cublasHgemm(h, PLAIN, PLAIN, m, n, k, &half_one, x.p, m, y.p, k, &half_zero, z.p, m));
    printf("%d %d %d: rounds=%d hgemm %g\n", m, n, k, c.is(0).real() == k, z.is(0).real());
  }
}

float one = 1, on_host[4];
SCENARIO(host_matrix) {
  float* c = zeros<float>(4);
  cublasSgemm(h, PLAIN, PLAIN, 2, 2, 2, &one, on_host, 2, zeros<float>(4), 2, &one, c, 2);  // host
}
SCENARIO(in_place) {
  float *a = zeros<float>(4), *x = zeros<float>(2);
  cublasSgemv(h, PLAIN, 2, 2, &one, a, 2, x, 1, &one, x, 1);  // unsure
}
SCENARIO(short_vector) {
  cublasSaxpy(h, 5, &one, zeros<float>(5), 1, zeros<float>(4), 1);  // short
}
SCENARIO(unwritten_sum) {
  float *a = zeros<float>(4), *c;
  cudaMalloc(&c, 16);
  cublasSgemm(h, PLAIN, PLAIN, 2, 2, 2, &one, a, 2, a, 2, &one, c, 2);  // unwritten
}
