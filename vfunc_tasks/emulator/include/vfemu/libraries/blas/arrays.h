// Matrices and vectors in device memory, and the packed copies of them on which the host's BLAS computes.
#pragma once
#include <pthread.h>

#include "../launch.h"

namespace vfemu::blas {

struct Type {
  cudaDataType real;
  int parts;  // 2 for complex numbers

  Type(cudaDataType type)
      : real(type == CUDA_C_32F ? CUDA_R_32F : type == CUDA_C_64F ? CUDA_R_64F
             : type == CUDA_C_8I ? CUDA_R_8I : type),
        parts(real == type ? 1 : 2) {}
  long part_bytes() const {
    return real == CUDA_R_64F ? 8 : real == CUDA_R_8I ? 1 : real == CUDA_R_16F || real == CUDA_R_16BF ? 2 : 4;
  }
  long bytes() const { return parts * part_bytes(); }
  // The type in which BLAS computes. A double holds any sum of products of bytes exactly.
  Type for_blas() const {
    if (real == CUDA_R_64F || real == CUDA_R_32I) return for_long_sums();
    return parts == 2 ? CUDA_C_32F : CUDA_R_32F;
  }
  // A GPU adds up a vector as a tree, which loses far less than BLAS's loop does in floats.
  Type for_long_sums() const { return parts == 2 ? CUDA_C_64F : CUDA_R_64F; }
};

inline double load(cudaDataType type, const void* at) {
  switch (type) {
    case CUDA_R_32F: return *(const float*)at;
    case CUDA_R_64F: return *(const double*)at;
    case CUDA_R_16F: return __half2float(*(const __half*)at);
    case CUDA_R_16BF: return __bfloat162float(*(const __nv_bfloat16*)at);
    case CUDA_R_8I: return *(const signed char*)at;
    default: return *(const int*)at;
  }
}

inline void store(cudaDataType type, void* at, double value) {
  switch (type) {
    case CUDA_R_32F: *(float*)at = value; break;
    case CUDA_R_64F: *(double*)at = value; break;
    case CUDA_R_16F: *(__half*)at = __double2half(value); break;
    case CUDA_R_16BF: *(__nv_bfloat16*)at = __double2bfloat16(value); break;
    default: *(int*)at = int((long long)value);
  }
}

// Steps are in elements. A vector is one column.
struct Array {
  char* data;
  Type type;
  long rows, columns, row_step, column_step;
  long is_conjugated = false;

  // `name` is the parameter's, for messages.
  static Array matrix(const char* name, const void* data, Type type, long rows, long columns, long leading) {
    return {(char*)device_view(data, name, {type.bytes()}), type, rows, columns, 1, leading};
  }
  // With a negative step, a vector starts at its far end.
  static Array vector(const char* name, const void* data, Type type, long count, long step) {
    Array column = matrix(name, data, type, count, 1, 0).moved(step < 0 ? (1 - count) * step : 0);
    column.row_step = step;
    return column;
  }
  Array moved(long elements) const {
    Array copy = *this;
    copy.data += elements * type.bytes();
    return copy;
  }
  Array transposed(bool conjugate = false) const {
    return {data, type, columns, rows, column_step, row_step, conjugate && type.parts == 2};
  }
  template <class Visit> void each_part(Visit visit) const {
    for (long column = 0, index = 0; column < columns; ++column)
      for (long row = 0; row < rows; ++row)
        for (int part = 0; part < type.parts; ++part)
          visit(data + (row * row_step + column * column_step) * type.bytes() + part * type.part_bytes(),
                index++, part);
  }
};

// Column by column, in a type that BLAS has. It starts as zeros.
struct Packed {
  Type type;
  long count;
  char* data;

  Packed(Type type, long count) : type(type), count(count), data((char*)calloc(count + 1, type.bytes())) {}
  Packed(Type type, const Array& from, bool reads = true) : Packed(type, from.rows * from.columns) {
    if (!reads) return;
    from.each_part([&](const char* at, long index, int part) {
      double value = load(from.type.real, at);
      set(index, part && from.is_conjugated ? -value : value);
    });
  }
  Packed(const Packed&) = delete;
  ~Packed() { free(data); }

  // These count real and imaginary parts.
  double get(long index) const { return load(type.real, data + index * type.part_bytes()); }
  void set(long index, double value) { store(type.real, data + index * type.part_bytes(), value); }
  template <class Change> void change_each(Change change) {
    for (long index = 0; index < count * type.parts; ++index) set(index, change(get(index)));
  }
  void write_to(const Array& to) const {
    to.each_part([&](char* at, long index, int) { store(to.type.real, at, get(index)); });
  }
};

// A routine of the Fortran interface, in which every argument is a pointer. `pattern` is its name, with a `?`
// for the letter of `type`. numpy's builds of OpenBLAS decorate the names.
inline void* routine(const char* pattern, Type type) {
  static void* library = open_library(VFEMU_CUBLAS_BINARY);
  char name[16], symbol[32];
  strcpy(name, pattern);
  if (char* letter = strchr(name, '?')) *letter = "sdcz"[2 * (type.parts == 2) + (type.real == CUDA_R_64F)];
  for (const char* spelling : {"scipy_%s_64_", "%s_64_", "scipy_%s_", "%s_"}) {
    snprintf(symbol, sizeof symbol, spelling, name);
    if (void* found = dlsym(library, symbol)) return found;
  }
  fprintf(stderr, "error: %s has no %s\n", VFEMU_CUBLAS_BINARY, name);
  exit(2);
}

// On a thread of its own, since BLAS may need more stack than an emulated thread has. A pointer to a `long`
// serves for 32-bit integers too.
template <class Result = void, class... Pointers>
double call(const char* pattern, Type type, Pointers... all) {
  double result = 0;
  auto run = [&] {
    auto function = (Result(*)(Pointers...))routine(pattern, type);
    if constexpr (std::is_void_v<Result>) function(all...);
    else result = function(all...);
  };
  pthread_t thread;
  auto start = [](void* data) -> void* { return (*(decltype(run)*)data)(), nullptr; };
  if (pthread_create(&thread, nullptr, start, &run)) run();
  else pthread_join(thread, nullptr);
  return result;
}

inline constexpr long ONE = 1;

}  // namespace vfemu::blas
