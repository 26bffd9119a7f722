// What the driver API needs of the runtime. `vfemu/libraries/driver.h` has the API itself.

driver::State& driver::state() { return driver_state; }
void*& driver::current_context() { return thread_context; }
bool& driver::is_calling() { return needs_no_context; }
cudaError_t driver::exchange_last_error(cudaError_t error) { return std::exchange(last_error(), error); }

void driver::end_context() {
  std::lock_guard lock(api_mutex);
  cudaDeviceReset();
  the<Device>().streams.clear(), the<Device>().events.clear();
  driver_state.context = nullptr;
}

bool driver::find_range(const void* address, void** start, size_t* bytes) {
  std::lock_guard lock(api_mutex);
  const Allocation* found = the<Heap>().find(address);
  if (found ? found->is_virtual : segment_of(uintptr_t(address)).module != nullptr)
    needs_gpu("the range of virtual memory, or of a variable or string in the program");
  if (!found || !found->holds(uintptr_t(address), 1)) return false;
  return *start = reinterpret_cast<void*>(found->start), *bytes = found->size, true;
}

cudaError_t driver::set_elements(void* to, unsigned value, unsigned size, size_t count, cudaStream_t stream) {
  if (uintptr_t(to) % size) return cudaErrorInvalidValue;
  return enqueue(stream, set_work({to, size * count}, value, size, {size * count, 1, 1}));
}
