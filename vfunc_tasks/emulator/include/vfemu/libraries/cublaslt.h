// cuBLASLt's product, with its usual epilogues. It is included after NVIDIA's cublasLt.h.
#pragma once
#include <math.h>

#include "cublas.h"

struct cublasLtContext {};

namespace vfemu::blas::lt {

struct Layout {
  cudaDataType type;
  uint64_t rows, columns;
  int64_t leading, batch_step = 0;
  int32_t order = CUBLASLT_ORDER_COL, count = 1;

  bool is_by_rows() const { return order == CUBLASLT_ORDER_ROW; }
  bool fits() const { return leading >= 1 && uint64_t(leading) >= (is_by_rows() ? columns : rows); }
  Array array(const char* name, const void* data, cublasOperation_t op = CUBLAS_OP_N) const {
    Array stored = is_by_rows() ? Array::matrix(name, data, type, columns, rows, leading).transposed()
                                : Array::matrix(name, data, type, rows, columns, leading);
    return op == CUBLAS_OP_N ? stored : stored.transposed();
  }
};

struct Product {
  cublasComputeType_t compute;
  cudaDataType scale;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST, bias_type = -1;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  int64_t bias_step = 0;

  bool has_bias() const { return epilogue & CUBLASLT_EPILOGUE_BIAS; }
  double activated(double x) const {
    if (epilogue & CUBLASLT_EPILOGUE_RELU) return x < 0 ? 0 : x;
    if (epilogue & CUBLASLT_EPILOGUE_GELU)
      return x / 2 * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
    return x;
  }
};

template <class Own, class Handle> Status create(Handle* handle, const Own& value) {
  if (!handle) return CUBLAS_STATUS_INVALID_VALUE;
  return *handle = reinterpret_cast<Handle>(new Own(value)), CUBLAS_STATUS_SUCCESS;
}

template <class Value> Status set(Value& attribute, const void* value, size_t bytes) {
  if (!value || bytes != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  return memcpy(&attribute, value, bytes), CUBLAS_STATUS_SUCCESS;
}

// The descriptors of one call.
struct Plan {
  const Product* product;
  const Layout *a, *b, *c, *d;

  Plan(void* product, void* a, void* b, void* c, void* d)
      : product((Product*)product), a((Layout*)a), b((Layout*)b), c((Layout*)c), d((Layout*)d) {}

  Precision precision() const {
    auto operand = [](const Layout* x) { return Operand{nullptr, x->type, x->leading}; };
    return precision_of(nullptr, product->compute, operand(a), operand(b), operand(d));
  }

  // Which of the rarer combinations a GPU has a kernel for depends on the GPU, so those are left to it.
  Status check(const Call& call) const {
    if (!product || !a || !b || !c || !d) return call.refuse("a descriptor is a null pointer");
    if (!is_operation(product->op_a) || !is_operation(product->op_b))
      return call.refuse("transa or transb is no operation");
    bool by_rows = false;
    for (const Layout* x : {a, b, c, d}) {
      if (x->order != CUBLASLT_ORDER_COL && !x->is_by_rows()) return lacks("a tiled order in cuBLASLt");
      if (!x->fits()) return call.refuse("a leading dimension is less than its matrix needs");
      if (x->count != d->count) return lacks("a product in cuBLASLt whose matrices have different batches");
      by_rows |= x->is_by_rows();
    }
    Array left = a->array("A", nullptr, product->op_a), right = b->array("B", nullptr, product->op_b);
    if (left.columns != right.rows || uint64_t(left.rows) != d->rows ||
        uint64_t(right.columns) != d->columns || c->rows != d->rows || c->columns != d->columns)
      return call.refuse("the sizes of the matrices do not match");
    Precision usual = precision();
    if (!usual.is_supported || usual.scale != product->scale || c->type != d->type || c->order != d->order ||
        Type(d->type).parts == 2 || a->type == CUDA_R_8I)
      return lacks("these types in cuBLASLt");
    if (product->pointer_mode > CUBLASLT_POINTER_MODE_DEVICE) return lacks("a vector of scales in cuBLASLt");
    if (product->epilogue == CUBLASLT_EPILOGUE_DEFAULT) return CUBLAS_STATUS_SUCCESS;
    uint32_t activation = product->epilogue & ~CUBLASLT_EPILOGUE_BIAS;
    bool is_plain =
        !activation || activation == CUBLASLT_EPILOGUE_RELU || activation == CUBLASLT_EPILOGUE_GELU;
    if (!is_plain || by_rows || d->type == CUDA_R_64F ||
        (product->bias_type != -1 && product->bias_type != d->type))
      return lacks("this epilogue of cuBLASLt");
    return CUBLAS_STATUS_SUCCESS;
  }
};

// d = epilogue(alpha * a * b + beta * c), which is rounded to the type of d only at the end.
inline Status multiply(const Call& call, const Plan& plan, const void* alpha_at, const void* a_at,
                       const void* b_at, const void* beta_at, const void* c_at, void* d_at) {
  if (Status status = plan.check(call)) return status;
  const Product product = *plan.product;
  if (!alpha_at || !beta_at) return call.refuse("alpha or beta is a null pointer");
  if (product.has_bias() && !product.bias) return call.refuse("the epilogue needs a pointer to the bias");
  if (d_at == a_at || d_at == b_at) return skip_in_place();
  Scalar alpha(call, "alpha", alpha_at, product.scale), beta(call, "beta", beta_at, product.scale);
  Array a = plan.a->array("A", a_at, product.op_a), b = plan.b->array("B", b_at, product.op_b);
  Array c = plan.c->array("C", c_at), d = plan.d->array("D", d_at);
  Array bias = Array::vector("bias", product.has_bias() ? product.bias : nullptr, d.type, d.rows, 1);
  const int64_t steps[] = {plan.a->batch_step, plan.b->batch_step, plan.c->batch_step, plan.d->batch_step};
  return call.launch([=, count = plan.d->count, rounding = plan.precision().rounding] {
    const Type type = Type(product.scale).for_blas();
    for (long i = 0; i < count; ++i) {
      Packed sums(type, c.moved(i * steps[2]), !beta.in_kernel().is(0));
      Packed biases(type, bias.moved(i * product.bias_step), product.has_bias());
      blas::multiply(type, alpha.in_kernel(), a.moved(i * steps[0]), b.moved(i * steps[1]), beta.in_kernel(),
                     {sums.data, type, d.rows, d.columns, 1, d.rows}, rounding);
      for (long at = 0; at < sums.count; ++at)
        sums.set(at, product.activated(sums.get(at) + biases.get(at % d.rows)));
      sums.write_to(d.moved(i * steps[3]));
    }
  });
}

}  // namespace vfemu::blas::lt

inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return vfemu::blas::lt::create(handle, cublasLtContext{});
}
inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  return delete handle, cudaDeviceSynchronize(), CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                 uint64_t rows, uint64_t columns, int64_t leading) {
  return vfemu::blas::lt::create(layout, vfemu::blas::lt::Layout{type, rows, columns, leading});
}
inline cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return delete (vfemu::blas::lt::Layout*)layout, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                       cublasLtMatrixLayoutAttribute_t which,
                                                       const void* value, size_t bytes) {
  using namespace vfemu::blas::lt;
  if (!layout) return CUBLAS_STATUS_INVALID_VALUE;
  Layout& own = *(Layout*)layout;
  switch (which) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE: return set(own.type, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ORDER: return set(own.order, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ROWS: return set(own.rows, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_COLS: return set(own.columns, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_LD: return set(own.leading, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(own.count, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return set(own.batch_step, value, bytes);
    default: return vfemu::blas::lacks("this attribute of a layout in cuBLASLt");
  }
}

inline cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                               cudaDataType scale) {
  return vfemu::blas::lt::create(product, vfemu::blas::lt::Product{compute, scale});
}
inline cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return delete (vfemu::blas::lt::Product*)product, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                                     cublasLtMatmulDescAttributes_t which, const void* value,
                                                     size_t bytes) {
  using namespace vfemu::blas::lt;
  if (!product) return CUBLAS_STATUS_INVALID_VALUE;
  Product& own = *(Product*)product;
  switch (which) {
    case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return set(own.compute, value, bytes);
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return set(own.scale, value, bytes);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE: return set(own.pointer_mode, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(own.op_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(own.op_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(own.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(own.bias, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE: return set(own.bias_step, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return set(own.bias_type, value, bytes);
    default: return vfemu::blas::lacks("this attribute of a product in cuBLASLt");
  }
}

// There is one algorithm, which needs no workspace, so preferences change nothing.
inline cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return vfemu::blas::lt::create(preference, cublasLtMatmulPreferenceOpaque_t{});
}
inline cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return delete preference, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                           cublasLtMatmulPreferenceAttributes_t,
                                                           const void* value, size_t bytes) {
  return preference && value && bytes ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                                     cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                                     cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                                     cublasLtMatmulPreference_t preference, int wanted,
                                                     cublasLtMatmulHeuristicResult_t found[], int* count) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!preference || wanted < 1 || !found || !count) return CUBLAS_STATUS_INVALID_VALUE;
  cublasStatus_t status = vfemu::blas::lt::Plan(product, a, b, c, d).check({__func__, nullptr});
  if (!status) *found = {};
  return *count = !status, status;
}

inline cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* alpha,
                                     const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                                     cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                                     cublasLtMatrixLayout_t c_layout, void* d,
                                     cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                                     size_t, cudaStream_t stream) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  vfemu::blas::lt::Plan plan(product, a_layout, b_layout, c_layout, d_layout);
  cublasContext settings{stream, cublasPointerMode_t(product && plan.product->pointer_mode)};
  return vfemu::blas::lt::multiply({"cublasLtMatmul", &settings}, plan, alpha, a, b, beta, c, d);
}
