// What a kernel reads from a texture: addressing and filtering, with the hardware's precision.
namespace vfemu {
namespace {

// Coordinates are in fixed point, with this many steps from one texel to the next.
constexpr int STEPS = 256;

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

inline const Texture& texture_for(unsigned long long handle, bool is_surface, Lookup lookup) {
  const Texture* t = handle - 1 < textures().size() ? &textures()[handle - 1] : nullptr;
  if (!t || t->is_destroyed || t->is_surface != is_surface || t->releases != the<Heap>().releases)
    check_texture(handle, is_surface);
  // A texture of one row serves both.
  auto is_flat = [](Lookup kind) { return kind == Lookup::in_1d || kind == Lookup::in_2d; };
  if (t->kind != lookup && !(is_flat(t->kind) && is_flat(lookup) && t->size[1] == 1))
    needs_gpu("a texture or surface function that is for another kind of array or memory");
  return *t;
}

float from_half(unsigned bits) {
  unsigned sign = bits >> 15 << 31, rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return bit_cast<float>(sign | 0x7f800000 | rest);
  return bit_cast<float>(sign | bit_cast<unsigned>(bit_cast<float>(rest) * 0x1p112f));
}

// A channel as a word: a float, or an integer that is extended to 32 bits.
inline unsigned read_channel(const Texture& t, const char* at) {
  bool is_signed = t.format.f == cudaChannelFormatKindSigned;
  if (t.format.x == 32) return *reinterpret_cast<const uint32_t*>(at);
  int value = t.format.x == 8 ? (is_signed ? int(int8_t(*at)) : int(uint8_t(*at)))
              : is_signed     ? int(*reinterpret_cast<const int16_t*>(at))
                              : int(*reinterpret_cast<const uint16_t*>(at));
  if (t.format.f == cudaChannelFormatKindFloat) return bit_cast<unsigned>(from_half(value));
  if (t.settings.readMode == cudaReadModeElementType) return value;
  return bit_cast<unsigned>(std::max(-1.0f, float(value) / ((1 << (t.format.x - is_signed)) - 1)));
}

// A negative index stands for the border.
inline Channels texel(const Texture& t, int x, int y, int z) {
  Channels result{};
  const char* at = t.rows.at(y, z) + ptrdiff_t(x) * t.element;
  for (int i = 0; i < t.channels; ++i)
    result.word[i] = (x | y | z) < 0 ? bit_cast<unsigned>(t.settings.borderColor[i])
                                     : read_channel(t, at + i * t.format.x / 8);
  return result;
}

inline int64_t floor_of(double value) {
  int64_t whole = value;
  return whole - (value < whole);
}

// The texel at a coordinate. With linear filtering, the two around it, and the weight of the second.
struct Span { int index[2], weight; };

inline Span locate(float coordinate, int size, cudaTextureAddressMode mode, bool is_normalized,
                   bool is_linear) {
  if (!is_normalized && mode != cudaAddressModeBorder) mode = cudaAddressModeClamp;
  double at = coordinate == coordinate ? std::clamp(coordinate, -0x1p24f, 0x1p24f) : 0;
  if (is_normalized) at *= size;
  auto address = [=](int64_t i) -> int {
    if (i >= 0 && i < size) return i;
    if (mode == cudaAddressModeClamp) return i < 0 ? 0 : size - 1;
    if (mode == cudaAddressModeBorder) return -1;
    int period = mode == cudaAddressModeWrap ? size : 2 * size, within = (i % period + period) % period;
    return within < size ? within : period - 1 - within;
  };
  if (!is_linear) return {{address(floor_of(at))}, 0};
  int64_t fixed = floor_of(at * STEPS + 0.5) - STEPS / 2;
  return {{address(fixed >> 8), address((fixed >> 8) + 1)}, int(fixed & (STEPS - 1))};
}

Channels filter(const Texture& t, Span x, Span y, Span z) {
  double sums[4] = {};
  for (int k = 0; k < 2; ++k) {
    int slice = k ? z.weight : STEPS - z.weight;
    int right = (slice * x.weight + STEPS / 2) / STEPS, lower = (slice * y.weight + STEPS / 2) / STEPS;
    int both = (right * y.weight + STEPS / 2) / STEPS;
    int weights[4] = {slice - right - lower + both, right - both, lower - both, both};
    for (int corner = 0; corner < 4; ++corner) {
      if (!weights[corner]) continue;
      Channels value = texel(t, x.index[corner % 2], y.index[corner / 2], z.index[k]);
      for (int i = 0; i < t.channels; ++i)
        sums[i] += double(bit_cast<float>(value.word[i])) * weights[corner];
    }
  }
  Channels result;
  for (int i = 0; i < 4; ++i) result.word[i] = bit_cast<unsigned>(float(sums[i] / STEPS));
  return result;
}

// Turns a direction into a face, and into coordinates on it from 0 to 1.
int project(float& x, float& y, float z) {
  float across = fabsf(x), up = fabsf(y), along = fabsf(z), most = std::max({across, up, along});
  int face = along == most ? 4 + (z < 0) : up == most ? 2 + (y < 0) : x < 0;
  const float s[] = {-z, z, x, x, x, -x}, t[] = {-y, -y, z, -z, -y, -y};
  x = (s[face] / most + 1) / 2, y = (t[face] / most + 1) / 2;
  return face;
}

}  // namespace

Channels fetch_element(cudaTextureObject_t handle, int index) {
  const Texture& t = texture_for(handle, false, Lookup::element);
  return unsigned(index) < unsigned(t.size[0]) ? texel(t, index, 0, 0) : Channels{};
}

Channels sample(cudaTextureObject_t handle, Lookup lookup, float x, float y, float z, int layer) {
  const Texture& t = texture_for(handle, false, lookup);
  const cudaTextureDesc& s = t.settings;
  bool is_linear = s.filterMode == cudaFilterModeLinear, is_cube = lookup >= Lookup::in_cube;
  auto along = [&](int axis, float coordinate) {
    return is_cube ? locate(coordinate, t.size[axis], cudaAddressModeClamp, true, is_linear)
                   : locate(coordinate, t.size[axis], s.addressMode[axis], s.normalizedCoords, is_linear);
  };
  int slice = std::min<unsigned>(layer, t.size[2] / (is_cube ? 6 : 1) - 1);
  if (is_cube) slice = 6 * slice + project(x, y, z);
  bool has_rows = t.kind != Lookup::in_1d && t.kind != Lookup::in_1d_layer;
  Span across = along(0, x), down = has_rows ? along(1, y) : Span{};
  Span deep = lookup == Lookup::in_3d ? along(2, z) : Span{{slice}, 0};
  return is_linear ? filter(t, across, down, deep) : texel(t, across.index[0], down.index[0], deep.index[0]);
}

Channels gather(cudaTextureObject_t handle, float x, float y, int channel) {
  const Texture& t = texture_for(handle, false, Lookup::in_2d);
  const cudaTextureDesc& s = t.settings;
  Span across = locate(x, t.size[0], s.addressMode[0], s.normalizedCoords, true);
  Span down = locate(y, t.size[1], s.addressMode[1], s.normalizedCoords, true);
  auto corner = [&](int i, int j) { return texel(t, across.index[i], down.index[j], 0).word[channel & 3]; };
  return {{corner(0, 1), corner(1, 1), corner(1, 0), corner(0, 0)}};
}

void* surface_address(cudaSurfaceObject_t handle, Lookup lookup, int x, int y, int z, size_t bytes,
                      cudaSurfaceBoundaryMode mode) {
  const Texture& t = texture_for(handle, true, lookup);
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
