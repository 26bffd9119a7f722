// The runtime API: memory.
namespace {

cudaError_t allocate(void** pointer, size_t bytes, Space space) {
  return api([&] { return watch_host_faults(), the<Heap>().allocate(pointer, bytes, space); });
}

const char* why_not_freeable(const void* pointer, const Allocation* found) {
  if (!found || !found->is_mapped_here()) return "CUDA did not allocate this memory";
  if (found->space == Space::freed) return "this memory was freed already";
  if (found->start != uintptr_t(pointer)) return "this is not the start of an allocation";
  return found->space == Space::pinned ? "pinned memory needs cudaFreeHost" : "device memory needs cudaFree";
}

cudaError_t release(void* pointer, Space one, Space other) {
  return api([&] {
    if (!pointer) return cudaSuccess;
    Allocation* found = the<Heap>().find(pointer);
    if (!found || found->start != uintptr_t(pointer) || (found->space != one && found->space != other))
      return refuse_call(one == Space::pinned ? "cudaFreeHost" : "cudaFree",
                         why_not_freeable(pointer, found));
    the<Heap>().release(*found);
    return cudaSuccess;
  });
}

// Opens one side of a copy. Returns whether it is in the expected memory, and within its allocation.
bool reach(DeviceAccess& access, const void* pointer, size_t bytes, bool on_device) {
  Heap& heap = the<Heap>();
  const Allocation* found = heap.find(pointer);
  if (!found && on_device && !heap.host_is_open) return heap.has_managed_variables && segment_of(uintptr_t(pointer)).module;
  access.open(found);
  return found ? found->holds(uintptr_t(pointer), bytes) : pointer != nullptr;
}

// Why `reach` failed. `side` is "source" or "destination".
__attribute__((cold)) std::string why_unreachable(const char* side, const void* pointer, size_t bytes) {
  const Allocation* found = the<Heap>().find(pointer);
  if (!pointer) return format("its %s is a null pointer", side);
  if (!found) return format("its %s is not device memory", side);
  if (found->space == Space::freed) return format("its %s was freed", side);
  if (!found->holds(uintptr_t(pointer), 0)) return format("its %s is outside its allocation", side);
  return format("the size is wrong: it is %zu bytes, and the %s has only %zu", bytes, side,
                found->start + found->size - uintptr_t(pointer));
}

__attribute__((cold)) cudaError_t refuse_copy(const void* to, const void* from, cudaMemcpyKind kind,
                                              const std::string& why) {
  static const char* const names[] = {"HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice"};
  int real = 2 * !!the<Heap>().find(from) + !!the<Heap>().find(to);
  if (!to || !from || !real || kind == cudaMemcpyDefault || !(kind & ~real))
    return refuse_call("cudaMemcpy", why);
  return refuse_call("cudaMemcpy",
                     format("the direction is wrong: it says cudaMemcpy%s, and its pointers need "
                            "cudaMemcpy%s (the destination comes first)",
                            names[kind], names[real]));
}

cudaError_t on_stream(cudaStream_t stream) {
  return api([&] { return is_stream(stream) ? cudaSuccess : cudaErrorInvalidResourceHandle; });
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(pointer, bytes, Space::device); }
cudaError_t cudaMallocManaged(void** p, size_t bytes, unsigned) { return allocate(p, bytes, Space::managed); }
cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return allocate(pointer, bytes, Space::pinned); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return cudaMallocHost(pointer, bytes); }
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  cudaError_t error = answer(pitch, round_up(width, 512));
  return error ? error : cudaMalloc(pointer, *pitch * height);
}
cudaError_t cudaFree(void* pointer) { return release(pointer, Space::device, Space::managed); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer, Space::pinned, Space::pinned); }

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  return api([&] {
    if (!pointer || !bytes) return cudaErrorInvalidValue;
    Heap& heap = the<Heap>();
    auto next = heap.after(uintptr_t(pointer));
    if (next != heap.allocations.end() && next->low() < uintptr_t(pointer) + bytes)
      return cudaErrorHostMemoryAlreadyRegistered;
    heap.add({uintptr_t(pointer), bytes, Space::registered});
    return cudaSuccess;
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return api([&] {
    Allocation* found = the<Heap>().find(pointer);
    if (!found || found->space != Space::registered) return cudaErrorHostMemoryNotRegistered;
    the<Heap>().remove(found->start);
    return cudaSuccess;
  });
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  return api([&] { return the<Heap>().find(host) ? answer(device, host) : cudaErrorInvalidValue; });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api([&] {
    if (free) *free = the<Heap>().capacity - the<Heap>().used;
    if (total) *total = the<Heap>().capacity;
    return cudaSuccess;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  return api([&] {
    void* p = const_cast<void*>(pointer);
    Allocation* found = the<Heap>().find(pointer);
    cudaPointerAttributes result = {cudaMemoryTypeHost, 0, p, p};
    if (!found || !found->holds(uintptr_t(p), 1)) result = {cudaMemoryTypeUnregistered, -2, nullptr, p};
    else if (found->space == Space::managed) result.type = cudaMemoryTypeManaged;
    else if (found->space == Space::device || found->space == Space::symbol)
      result = {cudaMemoryTypeDevice, 0, p, nullptr};
    return answer(out, result);
  });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                         size_t height, cudaMemcpyKind kind) {
  return api([&] {
    if (unsigned(kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
    if (!width || !height) return cudaSuccess;
    if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
    bool both = kind == cudaMemcpyDeviceToDevice;
    DeviceAccess access;
    size_t to_bytes = to_pitch * (height - 1) + width, from_bytes = from_pitch * (height - 1) + width;
    if (!reach(access, to, to_bytes, both || kind == cudaMemcpyHostToDevice))
      return refuse_copy(to, from, kind, why_unreachable("destination", to, to_bytes));
    if (!reach(access, from, from_bytes, both || kind == cudaMemcpyDeviceToHost))
      return refuse_copy(to, from, kind, why_unreachable("source", from, from_bytes));
    size_t unwritten = 0;
    for (size_t row = 0; row < height; ++row) {
      char* target = static_cast<char*>(to) + row * to_pitch;
      const char* source = static_cast<const char*>(from) + row * from_pitch;
      if (sanitizing) note_copy(target, source, width, unwritten);
      memmove(target, source, width);
    }
    if (unwritten) note_copy_to_host(to, to_bytes, unwritten == width * height);
    return cudaSuccess;
  });
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  return api([&] {
    if (!width || !height) return cudaSuccess;
    DeviceAccess access;
    size_t bytes = pitch * (height - 1) + width;
    if (width > pitch) return cudaErrorInvalidValue;
    if (!reach(access, to, bytes, true))
      return refuse_call("cudaMemset", why_unreachable("destination", to, bytes));
    const Allocation* target = the<Heap>().find(to);
    for (size_t row = 0; row < height; ++row) {
      memset(static_cast<char*>(to) + row * pitch, byte, width);
      if (target) target->written.set(uintptr_t(to) - target->start + row * pitch, width);
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind);
}
cudaError_t cudaMemset(void* to, int byte, size_t bytes) { return cudaMemset2D(to, bytes, byte, bytes, 1); }

#define VFEMU_ON_STREAM(call) cudaError_t error = on_stream(stream); return error ? error : call
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  std::lock_guard lock(api_mutex);
  const Allocation* target = the<Heap>().find(to);
  Asynchronous asynchronous(target);  // a copy to ordinary host memory waits
  cudaError_t error = on_stream(stream);
  if (!error) error = cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
  if (!error && height && kind != cudaMemcpyHostToHost && target && target->host_may_use())
    unfinished.add(target->start, uintptr_t(to), to_pitch * (height - 1) + width);
  return error;
}
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  VFEMU_ON_STREAM(cudaMemset(to, byte, bytes));
}

// A variable's own address is a host pointer. It becomes device memory once the program asks for it.
cudaError_t vfemu::expose_symbol(const void* symbol, size_t size) {
  return api([&] {
    uintptr_t start = reinterpret_cast<uintptr_t>(symbol);
    if (!segment_of(start).module) return cudaErrorInvalidSymbol;
    if (!the<Heap>().find(start)) the<Heap>().add({start, size, Space::symbol});
    return cudaSuccess;
  });
}

cudaError_t vfemu::copy_symbol(const void* symbol, size_t size, void* to, const void* from, size_t bytes,
                               size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return api([&] {
    bool was_exposed = the<Heap>().find(symbol);
    if (cudaError_t error = expose_symbol(symbol, size)) return error;
    bool fits = offset <= size && bytes <= size - offset;
    cudaError_t error = fits ? cudaMemcpyAsync(to, from, bytes, kind, stream)
                             : refuse_call("the copy", format("the size is wrong: it ends at byte %zu of a "
                                                              "variable of %zu bytes", offset + bytes, size));
    if (!was_exposed) the<Heap>().remove(uintptr_t(symbol));
    return error;
  });
}
