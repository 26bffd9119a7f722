// torch's CUDA headers name these types. An extension that does not call the library builds without it.
#pragma once
#if __has_include_next(<cusolverDn.h>)
#include_next <cusolverDn.h>
#else
#include <cusolver_common.h>
typedef struct cusolverDnContext* cusolverDnHandle_t;
#endif
