// The runtime API: texture and surface objects. A handle is an index among them, from 1.
namespace {

struct Texture {
  cudaResourceDesc resource;
  cudaTextureDesc settings;
  bool is_surface;
  cudaChannelFormatDesc format;
  Rows rows;
  int size[3];  // in elements; the third is the depth, or the number of layers and faces
  Lookup kind;  // the instruction that it is made for
  bool is_destroyed = false;
  int channels = 0, element = 0;
  int precision = 0;  // how many bits of a normalized coordinate the hardware keeps
  Channels border = {};        // as texels have it
  const char* end = nullptr;   // of the allocation, which may come before that of the texture
  size_t releases = SIZE_MAX;  // the heap's count when its memory was last known to be there
};

std::vector<Texture>& textures() { return the<std::vector<Texture>>(); }

Lookup kind_of(const cudaArray& array) {
  bool is_layered = array.flags & cudaArrayLayered;
  if (array.flags & cudaArrayCubemap) return is_layered ? Lookup::in_cube_layer : Lookup::in_cube;
  if (is_layered) return array.extent.height ? Lookup::in_2d_layer : Lookup::in_1d_layer;
  return array.extent.depth ? Lookup::in_3d : array.extent.height ? Lookup::in_2d : Lookup::in_1d;
}

void set_size(Texture& t, cudaExtent e) {
  t.size[0] = e.width, t.size[1] = e.height + !e.height, t.size[2] = e.depth + !e.depth;
}

cudaError_t bind_array(Texture& t, cudaArray_t array) {
  if (!is_array(array)) return cudaErrorInvalidResourceHandle;
  t.format = array->format;
  t.rows = {array->memory, bytes_of(*array).width, bytes_of(*array).height};
  t.kind = kind_of(*array);
  set_size(t, array->extent);
  return cudaSuccess;
}

cudaError_t bind_memory(Texture& t) {
  cudaDeviceProp p = properties();
  auto& linear = t.resource.res.linear;  // begins as `pitched` does
  auto& pitched = t.resource.res.pitch2D;
  t.format = linear.desc;
  if (cudaError_t error = check_format(t.format)) return error;
  size_t element = element_bytes(t.format);
  bool is_linear = t.resource.resType == cudaResourceTypeLinear;
  cudaExtent extent = is_linear ? cudaExtent{linear.sizeInBytes / element, 1, 1}
                                : cudaExtent{pitched.width, pitched.height, 1};
  t.rows = {linear.devPtr, is_linear ? linear.sizeInBytes : pitched.pitchInBytes, extent.height};
  t.kind = is_linear ? Lookup::element : Lookup::in_2d;
  set_size(t, extent);
  bool fits = is_linear ? extent.width <= size_t(p.maxTexture1DLinear)
                        : extent.width - 1 < size_t(p.maxTexture2DLinear[0]) &&
                              extent.height - 1 < size_t(p.maxTexture2DLinear[1]) &&
                              t.rows.pitch % p.texturePitchAlignment == 0;
  bool is_aligned = uintptr_t(linear.devPtr) % p.textureAlignment == 0;
  return fits && is_aligned && the<Heap>().find(linear.devPtr) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t check_settings(const Texture& t) {
  const cudaTextureDesc& s = t.settings;
  bool is_integer = t.format.f != cudaChannelFormatKindFloat,
       is_scaled = s.readMode == cudaReadModeNormalizedFloat;
  if (is_scaled && (!is_integer || t.format.x == 32)) return cudaErrorInvalidNormSetting;
  if (is_integer && !is_scaled && s.filterMode == cudaFilterModeLinear) return cudaErrorInvalidFilterSetting;
  if (s.sRGB) return needs_gpu("a texture in sRGB");
  if (s.seamlessCubemap && s.filterMode == cudaFilterModeLinear) return needs_gpu("a seamless cubemap");
  return cudaSuccess;
}

// The border has the format of the texels.
unsigned border_channel(const Texture& t, float color) {
  int bits = t.format.x, spare = 32 - bits;
  unsigned word = bit_cast<unsigned>(color);
  bool is_signed = t.format.f == cudaChannelFormatKindSigned;
  if (bits == 32) return word;
  if (t.format.f == cudaChannelFormatKindFloat) {  // a half, rounded towards zero
    if (fabsf(color) < 0x1p-14f) return bit_cast<unsigned>(truncf(color * 0x1p24f) * 0x1p-24f);
    return bit_cast<unsigned>(std::isfinite(color) ? std::clamp(color, -65504.0f, 65504.0f) : color) &
           ~0x1fffu;
  }
  if (t.settings.readMode == cudaReadModeElementType)  // the low bits of the float, as they are
    return is_signed ? int(word << spare) >> spare : word << spare >> spare;
  double fixed = ldexp(trunc(ldexp(fmin(fmax(color, -is_signed), 1), bits + 4)), -bits - 4);
  return int(copysign(ceil(fabs(fixed) * ((1 << (bits - is_signed)) - 1) - 0.5), fixed));
}

cudaError_t add_texture(unsigned long long* handle, Texture t) {
  t.channels = channel_count(t.format);
  t.element = element_bytes(t.format);
  int longest = std::max(t.size[0], t.size[1]);
  t.precision = longest > 65536                                                   ? 23
                : longest > 8192 || (t.kind == Lookup::in_3d && t.size[2] > 2048) ? 22
                                                                                  : 21;
  const Allocation* memory = the<Heap>().find(t.rows.start);
  t.end = reinterpret_cast<const char*>(memory->start + memory->size);
  for (int i = 0; i < t.channels; ++i) t.border.word[i] = border_channel(t, t.settings.borderColor[i]);
  textures().push_back(t);
  *handle = textures().size();
  return cudaSuccess;
}

Texture* find_texture(unsigned long long handle, bool is_surface) {
  Texture* t = handle - 1 < textures().size() ? &textures()[handle - 1] : nullptr;
  return t && !t->is_destroyed && t->is_surface == is_surface ? t : nullptr;
}

template <class Body> cudaError_t with_texture(unsigned long long handle, bool is_surface, Body body) {
  return api([&] {
    Texture* t = find_texture(handle, is_surface);
    return t ? cudaError_t(body(*t)) : cudaErrorInvalidValue;
  });
}

cudaError_t destroy_texture(unsigned long long handle, bool is_surface) {
  return api([&] {
    if (Texture* t = find_texture(handle, is_surface)) t->is_destroyed = true;
    return cudaSuccess;
  });
}

}  // namespace

cudaError_t cudaCreateTextureObject(cudaTextureObject_t* texture, const cudaResourceDesc* resource,
                                    const cudaTextureDesc* settings, const void* view) {
  return api([&] {
    if (!texture || !resource || !settings || unsigned(resource->resType) > cudaResourceTypePitch2D)
      return cudaErrorInvalidValue;
    if (view || resource->resType == cudaResourceTypeMipmappedArray)
      return needs_gpu("a texture of a mipmapped array, or with a view");
    Texture t{*resource, *settings, false};
    cudaError_t error = resource->resType == cudaResourceTypeArray ? bind_array(t, resource->res.array.array)
                                                                   : bind_memory(t);
    if (!error) error = check_settings(t);
    return error ? error : add_texture(texture, t);
  });
}

cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* surface, const cudaResourceDesc* resource) {
  return api([&] {
    if (!surface || !resource || resource->resType != cudaResourceTypeArray) return cudaErrorInvalidValue;
    Texture t{*resource, {}, true};
    cudaError_t error = bind_array(t, resource->res.array.array);
    return error ? error : add_texture(surface, t);
  });
}

cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture) { return destroy_texture(texture, false); }
cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t surface) { return destroy_texture(surface, true); }
cudaError_t cudaGetTextureObjectResourceDesc(cudaResourceDesc* resource, cudaTextureObject_t texture) {
  return with_texture(texture, false, [&](Texture& t) { return answer(resource, t.resource); });
}
cudaError_t cudaGetTextureObjectTextureDesc(cudaTextureDesc* settings, cudaTextureObject_t texture) {
  return with_texture(texture, false, [&](Texture& t) { return answer(settings, t.settings); });
}
cudaError_t cudaGetSurfaceObjectResourceDesc(cudaResourceDesc* resource, cudaSurfaceObject_t surface) {
  return with_texture(surface, true, [&](Texture& t) { return answer(resource, t.resource); });
}
