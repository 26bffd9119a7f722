// Defines some of the functions that NVIDIA's cuda.h declares. It is included after that header, whose macros
// give each function its versioned name.
#pragma once
#include "driver/contexts.h"
#include "driver/memory.h"
