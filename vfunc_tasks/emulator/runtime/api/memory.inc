// The runtime API: memory.
namespace {

cudaError_t allocate(void** pointer, size_t bytes, Space space) {
  return api([&] {
    if (worker) return (*pointer = malloc(bytes)) ? cudaSuccess : cudaErrorMemoryAllocation;
    watch_host_faults();
    return the<Heap>().allocate(pointer, bytes, space);
  });
}

// A call that allocates or frees outside any stream.
template <class Call> cudaError_t unsafe_in_capture(Call call) {
  return api([&] {
    cudaError_t error = worker ? cudaSuccess : capture::check_unsafe_call();
    return error ? error : call();
  });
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
    if (worker) return found ? cudaErrorInvalidValue : (free(pointer), cudaSuccess);
    bool is_start = found && found->is_mapped_here() && found->start == uintptr_t(pointer);
    if (!is_start || (found->space != one && found->space != other))
      return refuse_call(one == Space::pinned ? "cudaFreeHost" : "cudaFree",
                         why_not_freeable(pointer, found));
    the<Heap>().release(*found);
    return cudaSuccess;
  });
}

// Opens one side of a copy. Returns whether it is in the expected memory, and within its allocation.
bool reach(DeviceAccess& access, const void* pointer, size_t bytes, bool on_device, Step step) {
  Heap& heap = the<Heap>();
  const Allocation* found = heap.find(pointer);
  if (found && found->of_graph && step == Step::check) return found->spans(uintptr_t(pointer), bytes);
  if (!found && on_device && !heap.host_is_open)
    return heap.has_managed_variables && segment_of(uintptr_t(pointer)).module;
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

// One side of a copy, or what is set: rows that are `pitch` bytes apart, in slices of `rows`.
struct Rows {
  const void* start;
  size_t pitch, rows = 0;

  char* at(size_t row, size_t slice) const { return (char*)start + (slice * rows + row) * pitch; }
  size_t span(cudaExtent e) const { return at(e.height - 1, e.depth - 1) + e.width - at(0, 0); }
};

// Here a width is always in bytes.
cudaError_t copy(Rows to, Rows from, cudaExtent extent, cudaMemcpyKind kind, Step step) {
  return api([&] {
    auto [width, height, depth] = extent;
    if (unsigned(kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
    if (!width || !height || !depth) return cudaSuccess;
    if (width > to.pitch || width > from.pitch) return cudaErrorInvalidPitchValue;
    bool both = kind == cudaMemcpyDeviceToDevice;
    DeviceAccess access;
    size_t to_bytes = to.span(extent), from_bytes = from.span(extent);
    if (!reach(access, to.start, to_bytes, both || kind == cudaMemcpyHostToDevice, step))
      return refuse_copy(to.start, from.start, kind, why_unreachable("destination", to.start, to_bytes));
    if (!reach(access, from.start, from_bytes, both || kind == cudaMemcpyDeviceToHost, step))
      return refuse_copy(to.start, from.start, kind, why_unreachable("source", from.start, from_bytes));
    if (step == Step::check) return cudaSuccess;
    size_t unwritten = 0;
    for (size_t slice = 0; slice < depth; ++slice)
      for (size_t row = 0; row < height; ++row) {
        if (sanitizing) note_copy(to.at(row, slice), from.at(row, slice), width, unwritten);
        memmove(to.at(row, slice), from.at(row, slice), width);
      }
    if (unwritten) note_copy_to_host(to.at(0, 0), to_bytes, unwritten == width * height * depth);
    const Allocation* target = the<Heap>().find(to.start);
    if (Asynchronous::depth && kind != cudaMemcpyHostToHost && target && target->host_may_use())
      unfinished.add(target->start, uintptr_t(to.start), to_bytes);
    return cudaSuccess;
  });
}

Work copy_work(Rows to, Rows from, cudaExtent extent, cudaMemcpyKind kind) {
  Work work = work_of(cudaGraphNodeTypeMemcpy, [=](Step step) { return copy(to, from, extent, kind, step); });
  auto pitched = [&](Rows side) {
    return cudaPitchedPtr{side.at(0, 0), side.pitch, extent.width, side.rows};
  };
  work.node.memcpy.copyParams = {nullptr, {}, pitched(from), nullptr, {}, pitched(to), extent, kind};
  return work;
}

cudaError_t enqueue_copy(cudaStream_t stream, const void* to, Work work) {
  bool waits = false;  // as a copy to ordinary host memory does
  if (!worker) {
    std::lock_guard lock(api_mutex);
    waits = !the<Heap>().find(to);
  }
  Asynchronous asynchronous(!waits);
  return enqueue(stream, std::move(work));
}

// Repeats the low `size` bytes of the value.
cudaError_t set(Rows to, unsigned value, size_t size, cudaExtent extent, Step step) {
  return api([&] {
    if (!extent.width || !extent.height || !extent.depth) return cudaSuccess;
    DeviceAccess access;
    if (extent.width > to.pitch) return cudaErrorInvalidValue;
    if (!reach(access, to.start, to.span(extent), true, step))
      return refuse_call("cudaMemset", why_unreachable("destination", to.start, to.span(extent)));
    const Allocation* target = the<Heap>().find(to.start);
    for (size_t slice = 0; step == Step::run && slice < extent.depth; ++slice)
      for (size_t row = 0; row < extent.height; ++row) {
        char* start = to.at(row, slice);
        if (size == 1) memset(start, value, extent.width);
        else memcpy(start, &value, size);
        for (size_t done = size; size > 1 && done < extent.width; done *= 2)
          memcpy(start + done, start, std::min(done, extent.width - done));
        if (target) target->written.set(uintptr_t(start) - target->start, extent.width);
      }
    return cudaSuccess;
  });
}

Work set_work(Rows to, unsigned value, unsigned size, cudaExtent extent) {
  Work work = work_of(cudaGraphNodeTypeMemset, [=](Step step) { return set(to, value, size, extent, step); });
  work.node.memset = {to.at(0, 0), to.pitch, value, size, extent.width / size, extent.height};
  return work;
}

cudaError_t allocate_now(void** pointer, size_t bytes, Space space) {
  return unsafe_in_capture([&] { return allocate(pointer, bytes, space); });
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate_now(pointer, bytes, Space::device); }
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate_now(pointer, bytes, Space::managed);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate_now(pointer, bytes, Space::pinned);
}
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return cudaMallocHost(pointer, bytes); }
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  cudaError_t error = answer(pitch, round_up(width, 512));
  return error ? error : cudaMalloc(pointer, *pitch * height);
}
cudaError_t cudaFree(void* pointer) {
  return unsafe_in_capture([&] { return release(pointer, Space::device, Space::managed); });
}
cudaError_t cudaFreeHost(void* pointer) {
  return unsafe_in_capture([&] { return release(pointer, Space::pinned, Space::pinned); });
}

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
  return enqueue(0, copy_work({to, to_pitch}, {from, from_pitch}, {width, height, 1}, kind));
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return enqueue_copy(stream, to, copy_work({to, to_pitch}, {from, from_pitch}, {width, height, 1}, kind));
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height,
                              cudaStream_t stream) {
  return enqueue(stream, set_work({to, pitch}, byte & 0xff, 1, {width, height, 1}));
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  return cudaMemset2DAsync(to, pitch, byte, width, height);
}
cudaError_t cudaMemset(void* to, int byte, size_t bytes) { return cudaMemset2D(to, bytes, byte, bytes, 1); }
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(to, bytes, byte, bytes, 1, stream);
}

#define VFEMU_ON_STREAM(call) cudaError_t error = on_stream(stream); return error ? error : call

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
  Work work = copy_work({to, bytes}, {from, bytes}, {bytes, 1, 1}, kind);
  work.action = [=, action = work.action](Step step) {
    return api([&] {
      bool was_exposed = the<Heap>().find(symbol);
      if (cudaError_t error = expose_symbol(symbol, size)) return error;
      bool fits = offset <= size && bytes <= size - offset;
      cudaError_t error = fits ? action(step)
                               : refuse_call("the copy", format("the size is wrong: it ends at byte %zu of a "
                                                                "variable of %zu bytes",
                                                                offset + bytes, size));
      if (!was_exposed) the<Heap>().remove(uintptr_t(symbol));
      return error;
    });
  };
  if (!bytes) return work.action(Step::check);
  Asynchronous asynchronous(uintptr_t(to) - uintptr_t(symbol) < size);
  return enqueue_copy(stream, to, std::move(work));
}
