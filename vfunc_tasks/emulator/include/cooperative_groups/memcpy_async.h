// Asynchronous copies by a group of threads.
#pragma once
#include "../cooperative_groups.h"
#include "../cuda_pipeline_primitives.h"

#ifndef VFEMU_HOST_ONLY
namespace cooperative_groups {

// `bytes` may be a `cuda::aligned_size_t`.
template <class Group, class Element, class Size>
VFEMU_INLINE void memcpy_async(const Group& group, Element* to, const Element* from, const Size& bytes) {
  vfemu::ptx::copy_bytes(to, from, size_t(bytes), group.thread_rank(), group.size());
  __pipeline_commit();
}

template <class Group, class Element, class Room, class Count,
          class = decltype(size_t(std::declval<Room>()) + size_t(std::declval<Count>()))>
VFEMU_INLINE void memcpy_async(const Group& group, Element* to, const Room& room, const Element* from,
                               const Count& count) {
  size_t elements = size_t(room) < size_t(count) ? size_t(room) : size_t(count);
  cooperative_groups::memcpy_async(group, to, from, elements * sizeof(Element));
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
