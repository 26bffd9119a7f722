// torch's CUDA headers name these types. An extension that does not call the library builds without it.
#pragma once
#if __has_include_next(<cublasLt.h>)
#include_next <cublasLt.h>
#else
typedef struct cublasLtContext* cublasLtHandle_t;
#endif
