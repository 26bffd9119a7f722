// Asynchronous copies by a group of threads.
#pragma once
#include "../cooperative_groups.h"
#include "../cuda_pipeline_primitives.h"

#ifndef VFEMU_HOST_ONLY
namespace vfemu::ptx {

// The alignment that a copy relies on: that of a `cuda::aligned_size_t`, or else that of the elements.
template <class Element, class Size>
constexpr size_t PROMISED = alignof(std::conditional_t<std::is_void_v<Element>, char, Element>);
template <class Element, template <size_t> class Size, size_t Alignment>
constexpr size_t PROMISED<Element, Size<Alignment>> = Alignment;

// As on a GPU, a broken promise faults, and the bytes after the last whole piece are not copied.
template <size_t Promised, class Group>
VFEMU_INLINE void copy_as_group(const Group& group, void* to, const void* from, size_t bytes) {
  constexpr size_t piece = Promised < 16 ? Promised : 16;
  if constexpr (piece < 4) {
    copy_bytes(to, from, bytes, group.thread_rank(), group.size());
  } else {
    bool is_async = __isShared(to) && __isGlobal(from);
    using Piece = Vector<u32, piece / 4>;
    for (size_t at = group.thread_rank(); at < bytes / piece; at += group.size())
      if (is_async) __pipeline_memcpy_async((Piece*)to + at, (const Piece*)from + at, piece);
      else ((Piece*)to)[at] = ((const Piece*)from)[at];
  }
  __pipeline_commit();
}

}  // namespace vfemu::ptx

namespace cooperative_groups {

template <class Group, class Element, class Size>
VFEMU_INLINE void memcpy_async(const Group& group, Element* to, const Element* from, const Size& bytes) {
  vfemu::ptx::copy_as_group<vfemu::ptx::PROMISED<Element, Size>>(group, to, from, size_t(bytes));
}

template <class Group, class Element, class Room, class Count,
          class = decltype(size_t(std::declval<Room>()) + size_t(std::declval<Count>()))>
VFEMU_INLINE void memcpy_async(const Group& group, Element* to, const Room& room, const Element* from,
                               const Count& count) {
  size_t elements = size_t(room) < size_t(count) ? size_t(room) : size_t(count);
  vfemu::ptx::copy_as_group<vfemu::ptx::PROMISED<Element, Count>>(group, to, from,
                                                                  elements * sizeof(Element));
}

template <unsigned Stages, class Group>
VFEMU_INLINE void wait_prior(const Group& group, vfemu::Site site = {}) {
  __pipeline_wait_prior(Stages);
  group.sync(site);
}
template <class Group> VFEMU_INLINE void wait(const Group& group, vfemu::Site site = {}) {
  wait_prior<0>(group, site);
}

}  // namespace cooperative_groups
#endif
