// The runtime API: memory pools. A pool only counts its allocations. It never hands out freed memory again,
// so that a use after cudaFreeAsync is found.
struct CUmemPoolHandle_st {
  bool on_host = false, destroyed = false;
  int may_reuse[3] = {1, 1, 1};  // by cudaMemPoolAttr, from 1
  uint64_t release_threshold = 0, most_used = 0;
};

namespace {

struct Pools {
  std::list<CUmemPoolHandle_st> all{1};  // the first is the default; destroyed ones may still have memory
  cudaMemPool_t current = &all.front();
};

template <class Body> cudaError_t with_pool(cudaMemPool_t handle, Body body) {
  return api([&] {
    for (CUmemPoolHandle_st& pool : the<Pools>().all)
      if (&pool == handle && !pool.destroyed) return cudaError_t(body(pool));
    return cudaErrorInvalidValue;
  });
}

uint64_t bytes_in_use(cudaMemPool_t pool) {
  uint64_t used = 0;
  for (const Allocation& allocation : the<Heap>().allocations)
    if (allocation.pool == pool && allocation.space != Space::freed) used += allocation.size;
  return used;
}

bool is_reuse_policy(cudaMemPoolAttr attribute) { return attribute >= 1 && attribute <= 3; }

}  // namespace

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return api([&] { return device ? cudaErrorInvalidDevice : answer(pool, &the<Pools>().all.front()); });
}
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return api([&] { return device ? cudaErrorInvalidDevice : answer(pool, the<Pools>().current); });
}
cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t handle) {
  return with_pool(handle, [&](auto& pool) {
    if (device) return cudaErrorInvalidDevice;
    return pool.on_host ? cudaErrorInvalidValue : answer(&the<Pools>().current, handle);
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return api([&] {
    if (!pool || !properties || properties->allocType != cudaMemAllocationTypePinned)
      return cudaErrorInvalidValue;
    bool on_host = properties->location.type == cudaMemLocationTypeHost;
    if (!on_host && (properties->location.type != cudaMemLocationTypeDevice || properties->location.id))
      return cudaErrorInvalidValue;
    *pool = &the<Pools>().all.emplace_back();
    (*pool)->on_host = on_host;
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t handle) {
  return with_pool(handle, [&](auto& pool) {
    Pools& pools = the<Pools>();
    if (handle == &pools.all.front()) return cudaErrorInvalidValue;
    if (handle == pools.current) pools.current = &pools.all.front();
    pool.destroyed = true;
    return cudaSuccess;
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t handle, size_t) {
  return with_pool(handle, [](auto&) { return cudaSuccess; });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return with_pool(handle, [&](auto& pool) {
    auto* bytes = static_cast<uint64_t*>(value);
    if (is_reuse_policy(attribute)) return answer(static_cast<int*>(value), pool.may_reuse[attribute - 1]);
    if (attribute == cudaMemPoolAttrReleaseThreshold) return answer(bytes, pool.release_threshold);
    if (attribute == cudaMemPoolAttrUsedMemCurrent) return answer(bytes, bytes_in_use(handle));
    return attribute == cudaMemPoolAttrUsedMemHigh ? answer(bytes, pool.most_used) : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute, void* value) {
  return with_pool(handle, [&](auto& pool) {
    auto* bytes = static_cast<uint64_t*>(value);
    if (!value) return cudaErrorInvalidValue;
    if (is_reuse_policy(attribute)) return answer(&pool.may_reuse[attribute - 1], *static_cast<int*>(value));
    if (attribute == cudaMemPoolAttrReleaseThreshold) return answer(&pool.release_threshold, *bytes);
    if (attribute != cudaMemPoolAttrUsedMemHigh || *bytes) return cudaErrorInvalidValue;  // it is only reset
    return answer(&pool.most_used, bytes_in_use(handle));
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t handle, cudaStream_t stream) {
  return with_pool(handle, [&](auto& pool) {
    cudaError_t error = on_stream(stream);
    if (!error && capture::is_active(stream)) return capture::allocate(stream, pointer, bytes);
    if (!error) error = capture::check_unsafe_call();
    if (!error) error = allocate(pointer, bytes, pool.on_host ? Space::pinned : Space::device);
    if (error || !bytes) return error;
    the<Heap>().find(*pointer)->pool = handle;
    pool.most_used = std::max(pool.most_used, bytes_in_use(handle));
    return cudaSuccess;
  });
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return api([&] { return cudaMallocFromPoolAsync(pointer, bytes, the<Pools>().current, stream); });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return api([&] {
    if (cudaError_t error = on_stream(stream)) return error;
    if (capture::is_active(stream)) return capture::free(stream, pointer);
    const Allocation* found = the<Heap>().find(pointer);
    return release(pointer, Space::device, found && found->pool ? Space::pinned : Space::managed);
  });
}
