// What the runtime offers the driver API, beyond its own functions. It needs none of cuda.h's types.
#pragma once
#include "../../api.h"

#pragma GCC visibility push(hidden)
namespace vfemu::driver {

// At most one context exists. The runtime starts the driver and makes the primary one when it needs them.
struct State {
  bool is_started;
  void* context;
  int retains;  // of the primary one, by the program
  bool is_held_by_runtime;
  void* primary() { return this; }
};
State& state();
void*& current_context();  // of this thread
bool& is_calling();  // this thread calls the runtime for the driver API, so no context is made
cudaError_t exchange_last_error(cudaError_t error);
void end_context();  // with its memory, streams and events

// False unless the address is in memory that the device can use.
bool find_range(const void* address, void** start, size_t* bytes);
cudaError_t set_elements(void* to, unsigned value, unsigned size, size_t count, cudaStream_t stream);

// Virtual memory. A block is memory with no address of its own.
constexpr size_t GRANULE = 2 << 20;
cudaError_t reserve(void** start, size_t bytes, size_t alignment, void* wish);
cudaError_t unreserve(void* start, size_t bytes);
cudaError_t create_block(unsigned long long* block, size_t bytes);
cudaError_t release_block(unsigned long long block);
cudaError_t map(void* start, size_t bytes, unsigned long long block);
cudaError_t set_access(void* start, size_t bytes, bool is_open);
cudaError_t unmap(void* start, size_t bytes);

}  // namespace vfemu::driver
#pragma GCC visibility pop
