// What inline PTX, tensor cores and asynchronous copies need of the runtime. See `include/vfemu/ptx/`.
#include "vfemu/ptx/copies.h"
#include "vfemu/ptx/threads.h"

#include "ptx/addresses.inc"
#include "ptx/threads.inc"
#include "ptx/barriers.inc"
#include "ptx/copies.inc"
