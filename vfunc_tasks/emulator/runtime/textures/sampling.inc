// What a kernel reads from a texture: addressing and filtering, with the hardware's precision.
namespace vfemu {
namespace {

[[noreturn]] __attribute__((cold, noinline)) void texture_fault(const char* kind, const std::string& message,
                                                                cudaError_t error = cudaErrorIllegalAddress) {
  std::vector<uintptr_t> stack = own_frames();
  Place& place = *new Place(place_of(stack));  // a finding only points to its file's name
  add_finding(*worker->current, kind, error, message, 0, {place.file.c_str(), place.line});
  abandon();
}

__attribute__((cold, noinline)) void check_texture(unsigned long long handle, bool is_surface) {
  const char* what = is_surface ? "surface" : "texture";
  device_only(is_surface ? "a surface" : "a texture");
  Texture* t = find_texture(handle, is_surface);
  if (!t) texture_fault("illegal-address", format("this is no %s object, or one that was destroyed", what));
  const Allocation* memory = the<Heap>().find(t->rows.start);
  if (!memory || memory->space == Space::freed)
    texture_fault("illegal-address", format("the memory of this %s was freed", what));
  __atomic_store_n(&t->releases, the<Heap>().releases, __ATOMIC_RELAXED);
}

// Null where a GPU gives zeros: for the handle 0, and if only one of the lookup and the texture is for linear
// memory. The sanitizer reports both.
__attribute__((noinline)) const Texture* unusual_texture(unsigned long long handle, bool is_surface,
                                                         Lookup lookup) {
  if (!handle && !is_surface && !sanitizing) return nullptr;
  check_texture(handle, is_surface);
  const Texture* t = find_texture(handle, is_surface);
  auto is_flat = [](Lookup kind) { return kind == Lookup::in_1d || kind == Lookup::in_2d; };
  if (t->kind == lookup || (is_flat(t->kind) && is_flat(lookup))) return t;
  if (t->kind != Lookup::element && lookup != Lookup::element)
    needs_gpu("a texture or surface function that is for another kind of array");
  if (sanitizing)
    texture_fault("illegal-address",
                  "tex1Dfetch reads linear memory, and the other functions do not; this gives 0");
  return nullptr;
}

inline const Texture* texture_for(unsigned long long handle, bool is_surface, Lookup lookup) {
  const Texture* t = handle - 1 < textures().size() ? &textures()[handle - 1] : nullptr;
  bool is_usual = t && !t->is_destroyed && t->is_surface == is_surface && t->kind == lookup;
  return is_usual && t->releases == the<Heap>().releases ? t : unusual_texture(handle, is_surface, lookup);
}

// A negative index stands for the border.
__attribute__((always_inline)) inline Channels texel(const Texture& t, int x, int y, int z) {
  if ((x | y | z) < 0) return t.border;
  static const u64 poisoned[2] = {POISON, POISON};
  const char* at =
      static_cast<const char*>(t.rows.start) + (z * t.rows.rows + y) * t.rows.pitch + size_t(x) * t.element;
  if (at + t.element > t.end) {
    if (sanitizing)
      texture_fault("out-of-bounds", "this texture is larger than its allocation, and reads beyond it");
    at = reinterpret_cast<const char*>(poisoned);
  }
  auto channel = [&](int i) { return i < t.channels ? read_channel(t.format, at + i * t.format.x / 8) : 0; };
  return {{read_channel(t.format, at), channel(1), channel(2), channel(3)}};
}

// A texel as a lookup without filtering gives it.
__attribute__((always_inline)) inline Channels unfiltered(const Texture& t, int x, int y, int z) {
  Channels value = texel(t, x, y, z);
  if (t.settings.readMode == cudaReadModeElementType) return value;
  auto scaled = [&](int i) {
    return normalized(value.word[i], t.format.x, t.format.f == cudaChannelFormatKindSigned);
  };
  return {{scaled(0), scaled(1), scaled(2), scaled(3)}};
}

inline int64_t floor_of(double value) {
  int64_t whole = value;
  return whole - (value < whole);
}

// The texel at a coordinate. With linear filtering, the two around it, and the weight of the second.
struct Span { int index[2], weight; };

// For an index outside the texture.
__attribute__((noinline)) int address(int64_t index, int size, cudaTextureAddressMode mode,
                                      bool is_normalized) {
  if (mode == cudaAddressModeBorder) return -1;
  if (mode == cudaAddressModeClamp || !is_normalized) return index < 0 ? 0 : size - 1;
  int period = mode == cudaAddressModeWrap ? size : 2 * size, within = (index % period + period) % period;
  return within < size ? within : period - 1 - within;
}

__attribute__((always_inline)) inline Span locate(const Texture& t, int axis, float coordinate,
                                                  bool is_linear) {
  int size = t.size[axis];
  cudaTextureAddressMode mode = t.settings.addressMode[axis];
  bool is_normalized = t.settings.normalizedCoords || t.kind >= Lookup::in_cube;
  double at = fabsf(coordinate) < 0x1p24f ? coordinate
              : coordinate > 0            ? 0x1p24
              : coordinate < 0            ? -0x1p24
                                          : 0;
  if (is_normalized) at = floor_of(at * power_of_two(t.precision)) * power_of_two(-t.precision) * size;
  auto inside = [=](int64_t i) {
    return uint64_t(i) < uint64_t(size) ? int(i) : address(i, size, mode, is_normalized);
  };
  if (!is_linear) return {{inside(floor_of(at))}, 0};
  int64_t fixed = floor_of(at * STEPS + 0.5) - STEPS / 2;
  int64_t first = fixed >> 8;
  bool clamps = mode == cudaAddressModeClamp || (mode != cudaAddressModeBorder && !is_normalized);
  bool is_on_edge = clamps && (first < 0 || first >= size - 1);
  return {{inside(first), inside(first + 1)}, is_on_edge ? 0 : int(fixed & (STEPS - 1))};
}

// The weights are split along z, then x, then y, and rounded each time.
Channels filter(const Texture& t, Span x, Span y, Span z) {
  auto part = [](int whole, int weight) { return (whole * weight + STEPS / 2) / STEPS; };
  Corners c;
  for (int k = 0; k < 2; ++k) {
    int slice = k ? z.weight : STEPS - z.weight, right = part(slice, x.weight), left = slice - right;
    int* weights = c.weights + 4 * k;
    weights[0] = part(left, STEPS - y.weight), weights[2] = left - weights[0];
    weights[3] = part(right, y.weight), weights[1] = right - weights[3];
  }
  c.read = (x.weight ? 0xff : 0x55) & (y.weight ? 0xff : 0x33) & (z.weight ? 0xff : 0x0f);
  for (int i = 0; i < 8; ++i)
    if (c.read >> i & 1) c.texels[i] = texel(t, x.index[i % 2], y.index[i / 2 % 2], z.index[i / 4]);
  Channels result{};
  for (int i = 0; i < t.channels; ++i)
    result.word[i] =
        (t.format.f == cudaChannelFormatKindFloat ? blend_floats : blend_integers)(c, i, t.format);
  return result;
}

// Turns a direction into a face, and into coordinates on it from 0 to 1.
int project(float& x, float& y, float z) {
  float across = fabsf(x), up = fabsf(y), along = fabsf(z), most = std::max({across, up, along});
  int face = along == most ? 4 + (z < 0) : up == most ? 2 + (y < 0) : x < 0;
  const float s[] = {-z, z, x, x, x, -x}, t[] = {-y, -y, z, -z, -y, -y};
  if (!most) most = 1;
  x = (s[face] / most + 1) / 2, y = (t[face] / most + 1) / 2;
  return face;
}

}  // namespace

Channels fetch_element(cudaTextureObject_t handle, int index) {
  const Texture* t = texture_for(handle, false, Lookup::element);
  return t && unsigned(index) < unsigned(t->size[0]) ? unfiltered(*t, index, 0, 0) : Channels{};
}

Channels sample(cudaTextureObject_t handle, Lookup lookup, float x, float y, float z, int layer) {
  const Texture* t = texture_for(handle, false, lookup);
  if (!t) return {};
  bool is_linear = t->settings.filterMode == cudaFilterModeLinear, is_cube = lookup >= Lookup::in_cube;
  int slice = layer ? std::min<unsigned>(layer, t->size[2] / (is_cube ? 6 : 1) - 1) : 0;
  if (is_cube) slice = 6 * slice + project(x, y, z);
  // `tex1D` looks at y = 0 of a plane, and so a border takes half of its weight.
  Span across = locate(*t, 0, x, is_linear),
       down = lookup == Lookup::in_1d_layer ? Span{} : locate(*t, 1, y, is_linear);
  Span deep = lookup == Lookup::in_3d ? locate(*t, 2, z, is_linear) : Span{{slice}, 0};
  return is_linear ? filter(*t, across, down, deep)
                   : unfiltered(*t, across.index[0], down.index[0], deep.index[0]);
}

Channels gather(cudaTextureObject_t handle, float x, float y, int channel) {
  const Texture* found = texture_for(handle, false, Lookup::in_2d);
  if (!found) return {};
  const Texture& t = *found;
  Span across = locate(t, 0, x, true), down = locate(t, 1, y, true);
  auto corner = [&](int i, int j) {
    return unfiltered(t, across.index[i], down.index[j], 0).word[channel & 3];
  };
  return {{corner(0, 1), corner(1, 1), corner(1, 0), corner(0, 0)}};
}

void* surface_address(cudaSurfaceObject_t handle, Lookup lookup, int x, int y, int z, size_t bytes,
                      cudaSurfaceBoundaryMode mode) {
  const Texture& t = *texture_for(handle, true, lookup);
  int last = t.rows.pitch - bytes;
  if (x % int(bytes))
    texture_fault("misaligned", format("x is %d, which must count bytes and be a multiple of %zu", x, bytes),
                  cudaErrorMisalignedAddress);
  if (x < 0 || x > last || unsigned(y) >= unsigned(t.size[1]) || unsigned(z) >= unsigned(t.size[2])) {
    if (mode == cudaBoundaryModeZero || last < 0) return nullptr;
    if (mode == cudaBoundaryModeTrap)
      texture_fault("out-of-bounds", format("byte %d of row %d of slice %d is outside this surface, which is "
                                            "%zu bytes by %d by %d",
                                            x, y, z, t.rows.pitch, t.size[1], t.size[2]));
    x = std::clamp(x, 0, last), y = std::clamp(y, 0, t.size[1] - 1), z = std::clamp(z, 0, t.size[2] - 1);
  }
  return t.rows.at(y, z) + x;
}

}  // namespace vfemu
