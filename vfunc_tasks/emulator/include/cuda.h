// Often included out of habit. A source that uses the driver API gets NVIDIA's header in its place.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#define CUDA_VERSION 13000
