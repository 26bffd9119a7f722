// The runtime API: CUDA arrays and copies in three dimensions. An array is rows of device memory.
struct cudaArray {
  cudaChannelFormatDesc format;
  cudaExtent extent;  // in elements, and 0 for a dimension that it lacks
  unsigned flags;
  void* memory;
};

namespace {

int channel_count(const cudaChannelFormatDesc& f) { return f.w ? 4 : f.z ? 3 : f.y ? 2 : 1; }
size_t element_bytes(const cudaChannelFormatDesc& f) { return channel_count(f) * f.x / 8; }

cudaError_t check_format(const cudaChannelFormatDesc& f) {
  if (f.f > cudaChannelFormatKindNone)
    return needs_gpu("a packed, normalized or compressed format of texels");
  int count = channel_count(f), least = f.f == cudaChannelFormatKindFloat ? 16 : 8;
  bool are_alike = f.y == (count > 1) * f.x && f.z == (count > 2) * f.x && f.w == f.z;
  bool has_size = f.x >= least && (f.x == 8 || f.x == 16 || f.x == 32);
  return f.f != cudaChannelFormatKindNone && are_alike && has_size ? cudaSuccess
                                                                   : cudaErrorInvalidChannelDescriptor;
}

bool is_possible(cudaExtent e, unsigned flags) {
  cudaDeviceProp p = properties();
  auto within = [&](size_t x, size_t y, size_t z) {
    return e.width - 1 < x && e.height <= y && e.depth <= z;
  };
  auto fits = [&](const int* most) { return within(most[0], most[1], most[2]); };
  if (flags & cudaArrayTextureGather)
    return e.height && !(flags & (cudaArrayLayered | cudaArrayCubemap)) &&
           within(p.maxTexture2DGather[0], p.maxTexture2DGather[1], 0);
  if (flags & cudaArrayCubemap)
    return e.width == e.height && e.depth && e.depth % 6 == 0 &&
           within(p.maxTextureCubemap, e.height,
                  flags & cudaArrayLayered ? p.maxTextureCubemapLayered[1] : 6);
  if (flags & cudaArrayLayered) return e.depth && fits(p.maxTexture2DLayered);
  if (e.depth) return e.height && (fits(p.maxTexture3D) || fits(p.maxTexture3DAlt));
  return within(p.maxTexture2D[0], p.maxTexture2D[1], 0);
}

struct Arrays {
  std::set<const void*> all;
};

// cudaDeviceReset frees their memory too.
bool is_array(cudaArray_const_t array) {
  const Allocation* memory = the<Arrays>().all.count(array) ? the<Heap>().find(array->memory) : nullptr;
  return memory && memory->space == Space::device;
}

cudaExtent bytes_of(const cudaArray& array) {
  auto [width, height, depth] = array.extent;
  return {width * element_bytes(array.format), height + !height, depth + !depth};
}

// One side of a copy. The position's `x` is in bytes.
struct Side {
  cudaArray_const_t array;
  cudaPitchedPtr pitched;
  cudaPos position;

  cudaError_t locate(cudaExtent extent, Rows& rows) const {
    if (!array == !pitched.ptr) return cudaErrorInvalidValue;
    if (array && !is_array(array)) return cudaErrorInvalidResourceHandle;
    auto [x, y, z] = position;
    if (array) {
      cudaExtent all = bytes_of(*array);
      if (x + extent.width > all.width || y + extent.height > all.height || z + extent.depth > all.depth)
        return refuse_call("the copy",
                           format("it does not fit the array, whose rows have %zu bytes", all.width));
      rows = {array->memory, all.width, all.height};
    } else {
      rows = {pitched.ptr, pitched.pitch, pitched.ysize};
      bool is_one_row = extent.height == 1 && extent.depth == 1;
      if (is_one_row && !rows.pitch) rows.pitch = x + extent.width;
      if (x + extent.width > rows.pitch)
        return is_one_row ? cudaErrorInvalidValue : cudaErrorInvalidPitchValue;
      if (extent.depth > 1 && y + extent.height > rows.rows) return cudaErrorInvalidPitchValue;
    }
    rows.start = rows.at(y, z) + x;
    return cudaSuccess;
  }
};

Work copy_work(Side to, Side from, cudaExtent extent, cudaMemcpyKind kind) {
  return work_of(cudaGraphNodeTypeMemcpy, [=](Step step) {
    return api([&] {
      bool to_host = kind == cudaMemcpyHostToHost || kind == cudaMemcpyDeviceToHost;
      bool from_host = kind == cudaMemcpyHostToHost || kind == cudaMemcpyHostToDevice;
      if ((to.array && to_host) || (from.array && from_host)) return cudaErrorInvalidMemcpyDirection;
      if (!extent.width || !extent.height || !extent.depth) return cudaSuccess;
      Rows target, source;
      cudaError_t error = to.locate(extent, target);
      if (!error) error = from.locate(extent, source);
      return error ? error : copy(target, source, extent, kind, step);
    });
  });
}

// Here the width and both positions are in elements, if either side is an array.
Work copy_3d_work(const cudaMemcpy3DParms& p) {
  auto element = [](cudaArray_t array) {
    return array && is_array(array) ? element_bytes(array->format) : 1;
  };
  size_t size = std::max(element(p.dstArray), element(p.srcArray));
  Work work = copy_work({p.dstArray, p.dstPtr, {p.dstPos.x * size, p.dstPos.y, p.dstPos.z}},
                        {p.srcArray, p.srcPtr, {p.srcPos.x * size, p.srcPos.y, p.srcPos.z}},
                        {p.extent.width * size, p.extent.height, p.extent.depth}, p.kind);
  work.node.memcpy.copyParams = p;
  return work;
}

Side in_array(cudaArray_const_t array, size_t column, size_t row) { return {array, {}, {column, row, 0}}; }
Side in_memory(const void* start, size_t pitch) { return {nullptr, {const_cast<void*>(start), pitch}, {}}; }

// A copy of a number of bytes goes on from each of the array's rows to the next.
cudaError_t copy_bytes(cudaArray_const_t array, size_t column, size_t row, const void* other, size_t bytes,
                       bool to_array, cudaMemcpyKind kind, cudaStream_t stream) {
  return api([&] {
    if (!is_array(array)) return cudaErrorInvalidResourceHandle;
    cudaExtent all = bytes_of(*array);
    size_t offset = row * all.width + column;
    if (column >= all.width || offset + bytes > all.width * all.height)
      return refuse_call("the copy", format("it does not fit the array's %zu bytes", all.width * all.height));
    if (kind == cudaMemcpyHostToHost || kind == (to_array ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice))
      return cudaErrorInvalidMemcpyDirection;
    Rows inside{static_cast<char*>(array->memory) + offset, bytes}, outside{other, bytes};
    return enqueue(stream,
                   copy_work(to_array ? inside : outside, to_array ? outside : inside, {bytes, 1, 1}, kind));
  });
}

}  // namespace

cudaError_t cudaMalloc3D(cudaPitchedPtr* pointer, cudaExtent extent) {
  if (!pointer) return require(false);
  *pointer = {nullptr, 0, extent.width, extent.height};
  return cudaMallocPitch(&pointer->ptr, &pointer->pitch, extent.width, extent.height * extent.depth);
}
cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int byte, cudaExtent extent, cudaStream_t stream) {
  return enqueue(stream, set_work({to.ptr, to.pitch, to.ysize}, byte & 0xff, 1, extent));
}
cudaError_t cudaMemset3D(cudaPitchedPtr to, int byte, cudaExtent extent) {
  return cudaMemset3DAsync(to, byte, extent);
}
cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) {
  return api([&] { return copy ? enqueue(stream, copy_3d_work(*copy)) : cudaErrorInvalidValue; });
}
cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) { return cudaMemcpy3DAsync(copy); }

cudaError_t cudaMalloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* format, cudaExtent extent,
                              unsigned flags) {
  return api([&] {
    if (!array || !format) return cudaErrorInvalidValue;
    if (flags >= 2 * cudaArrayTextureGather) return needs_gpu("a sparse array, or one for graphics");
    if (cudaError_t error = check_format(*format)) return error;
    if (!is_possible(extent, flags)) return cudaErrorInvalidValue;
    cudaArray made{*format, extent, flags, nullptr};
    auto [width, height, depth] = bytes_of(made);
    if (cudaError_t error = cudaMalloc(&made.memory, width * height * depth)) return error;
    the<Arrays>().all.insert(*array = new cudaArray(made));
    return cudaSuccess;
  });
}
cudaError_t cudaMallocArray(cudaArray_t* array, const cudaChannelFormatDesc* format, size_t width,
                            size_t height, unsigned flags) {
  return cudaMalloc3DArray(array, format, {width, height, 0}, flags);
}
cudaError_t cudaFreeArray(cudaArray_t array) {
  return api([&] {
    if (!array) return cudaSuccess;
    if (!is_array(array)) return cudaErrorInvalidResourceHandle;
    if (cudaError_t error = cudaFree(array->memory)) return error;
    the<Arrays>().all.erase(array);
    delete array;
    return cudaSuccess;
  });
}
cudaError_t cudaArrayGetInfo(cudaChannelFormatDesc* format, cudaExtent* extent, unsigned* flags,
                             cudaArray_t array) {
  return api([&] {
    if (!is_array(array)) return cudaErrorInvalidResourceHandle;
    if (format) *format = array->format;
    if (extent) *extent = array->extent;
    if (flags) *flags = array->flags;
    return cudaSuccess;
  });
}
cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc* format, cudaArray_const_t array) {
  return format ? cudaArrayGetInfo(format, nullptr, nullptr, const_cast<cudaArray_t>(array)) : require(false);
}

cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t column, size_t row, const void* from,
                                     size_t pitch, size_t width, size_t height, cudaMemcpyKind kind,
                                     cudaStream_t stream) {
  return enqueue(stream,
                 copy_work(in_array(to, column, row), in_memory(from, pitch), {width, height, 1}, kind));
}
cudaError_t cudaMemcpy2DFromArrayAsync(void* to, size_t pitch, cudaArray_const_t from, size_t column,
                                       size_t row, size_t width, size_t height, cudaMemcpyKind kind,
                                       cudaStream_t stream) {
  return enqueue(stream,
                 copy_work(in_memory(to, pitch), in_array(from, column, row), {width, height, 1}, kind));
}
cudaError_t cudaMemcpy2DArrayToArray(cudaArray_t to, size_t to_column, size_t to_row, cudaArray_const_t from,
                                     size_t from_column, size_t from_row, size_t width, size_t height,
                                     cudaMemcpyKind kind) {
  return enqueue(0, copy_work(in_array(to, to_column, to_row), in_array(from, from_column, from_row),
                              {width, height, 1}, kind));
}
cudaError_t cudaMemcpyToArrayAsync(cudaArray_t to, size_t column, size_t row, const void* from, size_t bytes,
                                   cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_bytes(to, column, row, from, bytes, true, kind, stream);
}
cudaError_t cudaMemcpyFromArrayAsync(void* to, cudaArray_const_t from, size_t column, size_t row,
                                     size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_bytes(from, column, row, to, bytes, false, kind, stream);
}
cudaError_t cudaMemcpy2DToArray(cudaArray_t to, size_t column, size_t row, const void* from, size_t pitch,
                                size_t width, size_t height, cudaMemcpyKind kind) {
  return cudaMemcpy2DToArrayAsync(to, column, row, from, pitch, width, height, kind);
}
cudaError_t cudaMemcpy2DFromArray(void* to, size_t pitch, cudaArray_const_t from, size_t column, size_t row,
                                  size_t width, size_t height, cudaMemcpyKind kind) {
  return cudaMemcpy2DFromArrayAsync(to, pitch, from, column, row, width, height, kind);
}
cudaError_t cudaMemcpyToArray(cudaArray_t to, size_t column, size_t row, const void* from, size_t bytes,
                              cudaMemcpyKind kind) {
  return cudaMemcpyToArrayAsync(to, column, row, from, bytes, kind);
}
cudaError_t cudaMemcpyFromArray(void* to, cudaArray_const_t from, size_t column, size_t row, size_t bytes,
                                cudaMemcpyKind kind) {
  return cudaMemcpyFromArrayAsync(to, from, column, row, bytes, kind);
}
