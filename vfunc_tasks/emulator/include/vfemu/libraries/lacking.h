// Inside CCCL, each of these replaces the function whose name it ends in. Nothing defines them, so a source
// that reaches one is refused: see `real_headers/undefined.py`.
#pragma once
#include <dlfcn.h>

extern "C" {
void* vfemu_lacks_dlopen(const char*, int);  // by which libcu++ loads the driver
unsigned vfemu_lacks___isGridConstant(const void*);
void vfemu_lacks___barrier_sync_count(unsigned, unsigned);
}
