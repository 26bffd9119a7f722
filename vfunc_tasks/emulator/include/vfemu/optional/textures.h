// Texture and surface objects. Mipmaps, resource views and sparse arrays need a GPU.
#pragma once
#include "arrays.h"
#include "../execution.h"

typedef unsigned long long cudaTextureObject_t;
typedef unsigned long long cudaSurfaceObject_t;

struct cudaResourceDesc {
  cudaResourceType resType;
  union {
    struct { cudaArray_t array; } array;
    struct { void* devPtr; cudaChannelFormatDesc desc; size_t sizeInBytes; } linear;
    struct { void* devPtr; cudaChannelFormatDesc desc; size_t width, height, pitchInBytes; } pitch2D;
  } res;
  unsigned flags;
};

struct cudaTextureDesc {
  cudaTextureAddressMode addressMode[3];
  cudaTextureFilterMode filterMode;
  cudaTextureReadMode readMode;
  int sRGB;
  float borderColor[4];
  int normalizedCoords;
  unsigned maxAnisotropy;
  cudaTextureFilterMode mipmapFilterMode;
  float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp;
  int disableTrilinearOptimization, seamlessCubemap;
};

#pragma GCC visibility push(protected)
extern "C" {
cudaError_t cudaCreateTextureObject(cudaTextureObject_t* texture, const cudaResourceDesc* resource,
                                    const cudaTextureDesc* settings, const void* view);
cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture);
cudaError_t cudaGetTextureObjectResourceDesc(cudaResourceDesc* resource, cudaTextureObject_t texture);
cudaError_t cudaGetTextureObjectTextureDesc(cudaTextureDesc* settings, cudaTextureObject_t texture);
cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* surface, const cudaResourceDesc* resource);
cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t surface);
cudaError_t cudaGetSurfaceObjectResourceDesc(cudaResourceDesc* resource, cudaSurfaceObject_t surface);
}
#pragma GCC visibility pop

#pragma GCC visibility push(hidden)
namespace vfemu {

// The instruction that reads a texture or a surface.
enum class Lookup { element, in_1d, in_2d, in_3d, in_1d_layer, in_2d_layer, in_cube, in_cube_layer };
// The hardware gives four words, whatever type the kernel asks for.
struct Channels { unsigned word[4]; };

Channels fetch_element(cudaTextureObject_t texture, int index);
Channels sample(cudaTextureObject_t texture, Lookup lookup, float x, float y, float z, int layer);
Channels gather(cudaTextureObject_t texture, float x, float y, int channel);
// Null if the place is outside the surface, and `mode` says to ignore that. `x` is in bytes.
void* surface_address(cudaSurfaceObject_t surface, Lookup lookup, int x, int y, int z, size_t bytes,
                      cudaSurfaceBoundaryMode mode);

template <class Texel> __attribute__((always_inline)) inline Texel texel_of(Channels channels) {
  using Channel = typename ChannelOf<Texel>::type;
  Channel values[sizeof(Texel) / sizeof(Channel)];
  for (size_t i = 0; i < sizeof(Texel) / sizeof(Channel); ++i) {
    if constexpr (std::is_floating_point_v<Channel>) values[i] = bit_cast<float>(channels.word[i]);
    else values[i] = Channel(channels.word[i]);
  }
  return bit_cast<Texel>(values);
}

// The sanitizer sees these accesses. The counter does not, since they are not loads and stores on a GPU.
#ifdef VFEMU_FOR_COUNT
#define VFEMU_SURFACE_ACCESS __attribute__((noinline, no_sanitize_thread))
#else
#define VFEMU_SURFACE_ACCESS __attribute__((always_inline)) inline
#endif
template <class Texel> VFEMU_SURFACE_ACCESS Texel load_texel(void* at) { return at ? *(Texel*)at : Texel{}; }
template <class Texel> VFEMU_SURFACE_ACCESS void store_texel(void* at, Texel value) {
  if (at) *(Texel*)at = value;
}

}  // namespace vfemu
#pragma GCC visibility pop

#define VFEMU_LIST(...) __VA_ARGS__
// Each function either returns its texel or stores it through a first argument.
#define VFEMU_TEXTURE(name, parameters, function, ...)                                                     \
  template <class Texel> Texel name(cudaTextureObject_t texture, VFEMU_LIST parameters) {                  \
    return vfemu::texel_of<Texel>(vfemu::function(texture, __VA_ARGS__));                                  \
  }                                                                                                        \
  template <class Texel> void name(Texel* out, cudaTextureObject_t texture, VFEMU_LIST parameters) {       \
    *out = vfemu::texel_of<Texel>(vfemu::function(texture, __VA_ARGS__));                                  \
  }
VFEMU_TEXTURE(tex1Dfetch, (int x), fetch_element, x)
VFEMU_TEXTURE(tex1D, (float x), sample, vfemu::Lookup::in_1d, x, 0, 0, 0)
VFEMU_TEXTURE(tex2D, (float x, float y), sample, vfemu::Lookup::in_2d, x, y, 0, 0)
VFEMU_TEXTURE(tex3D, (float x, float y, float z), sample, vfemu::Lookup::in_3d, x, y, z, 0)
VFEMU_TEXTURE(tex1DLayered, (float x, int layer), sample, vfemu::Lookup::in_1d_layer, x, 0, 0, layer)
VFEMU_TEXTURE(tex2DLayered, (float x, float y, int layer), sample, vfemu::Lookup::in_2d_layer, x, y, 0, layer)
VFEMU_TEXTURE(texCubemap, (float x, float y, float z), sample, vfemu::Lookup::in_cube, x, y, z, 0)
VFEMU_TEXTURE(texCubemapLayered, (float x, float y, float z, int layer), sample, vfemu::Lookup::in_cube_layer,
              x, y, z, layer)
VFEMU_TEXTURE(tex2Dgather, (float x, float y, int channel = 0), gather, x, y, channel)
#undef VFEMU_TEXTURE

#define VFEMU_SURFACE_AT(...) vfemu::surface_address(surface, vfemu::Lookup::__VA_ARGS__, sizeof(Texel), mode)
#define VFEMU_SURFACE_PLACE(parameters) \
  cudaSurfaceObject_t surface, VFEMU_LIST parameters, cudaSurfaceBoundaryMode mode = cudaBoundaryModeTrap
#define VFEMU_SURFACE(name, parameters, ...)                                                               \
  template <class Texel>                                                                                   \
  __attribute__((always_inline)) inline Texel name##read(VFEMU_SURFACE_PLACE(parameters)) {                \
    return vfemu::load_texel<Texel>(VFEMU_SURFACE_AT(__VA_ARGS__));                                        \
  }                                                                                                        \
  template <class Texel>                                                                                   \
  __attribute__((always_inline)) inline void name##read(Texel* out, VFEMU_SURFACE_PLACE(parameters)) {     \
    *out = vfemu::load_texel<Texel>(VFEMU_SURFACE_AT(__VA_ARGS__));                                        \
  }                                                                                                        \
  template <class Texel>                                                                                   \
  __attribute__((always_inline)) inline void name##write(Texel value, VFEMU_SURFACE_PLACE(parameters)) {   \
    vfemu::store_texel(VFEMU_SURFACE_AT(__VA_ARGS__), value);                                              \
  }
VFEMU_SURFACE(surf1D, (int x), in_1d, x, 0, 0)
VFEMU_SURFACE(surf2D, (int x, int y), in_2d, x, y, 0)
VFEMU_SURFACE(surf3D, (int x, int y, int z), in_3d, x, y, z)
VFEMU_SURFACE(surf1DLayered, (int x, int layer), in_1d_layer, x, 0, layer)
VFEMU_SURFACE(surf2DLayered, (int x, int y, int layer), in_2d_layer, x, y, layer)
#undef VFEMU_SURFACE
#undef VFEMU_SURFACE_PLACE
#undef VFEMU_SURFACE_AT
#undef VFEMU_LIST
