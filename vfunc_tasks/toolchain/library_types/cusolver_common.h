// torch's CUDA headers name these types. An extension that does not call the library builds without it.
#pragma once
#if __has_include_next(<cusolver_common.h>)
#include_next <cusolver_common.h>
#else
enum cusolverStatus_t { CUSOLVER_STATUS_SUCCESS };
#endif
