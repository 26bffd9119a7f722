// Defines some of the functions that NVIDIA's cublas_api.h declares. It is included after that header.
#pragma once
#include "blas/level1.h"
#include "blas/products.h"
