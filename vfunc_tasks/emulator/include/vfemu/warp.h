// Shuffles, votes, matches and reductions, all made of `exchange`.
#pragma once
#include "execution.h"

namespace vfemu {

// Any trivially copyable value, eight bytes at a time.
template <class T> T shuffle(unsigned mask, T value, unsigned source, Site site) {
  for (size_t done = 0; done < sizeof(T); done += 8) {
    size_t bytes = sizeof(T) - done < 8 ? sizeof(T) - done : 8;
    u64 word = 0;
    __builtin_memcpy(&word, (char*)&value + done, bytes);
    Exchange got = exchange(mask, word, source, site);
    word = got.lanes >> source % 32 & 1 ? got.value
                                        : from_absent_lane(source % 32, std::is_floating_point_v<T>, site);
    __builtin_memcpy((char*)&value + done, &word, bytes);
  }
  return value;
}

// Calls `visit(lane, its value)` for each lane that takes part, from the lowest up.
template <class T, class Visit> void each_lane(unsigned mask, T value, Site site, Visit visit) {
  for (unsigned lanes = exchange(mask, 0, 0, site).lanes; lanes; lanes &= lanes - 1) {
    unsigned other = __builtin_ctz(lanes);
    visit(other, shuffle(mask, value, other, site));
  }
}

template <class T, class Op> T fold(unsigned mask, T value, Site site, Op op) {
  T total = value;
  bool first = true;
  each_lane(mask, value, site,
            [&](unsigned, T next) { total = first ? next : op(total, next), first = false; });
  return total;
}

// CUDA has overloads from int upwards, so anything narrower is promoted.
template <class T> using Shuffled = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;

}  // namespace vfemu

inline void __syncwarp(unsigned mask = ~0u, vfemu::Site site = {}) { vfemu::exchange(mask, 0, 0, site); }
inline unsigned __activemask(vfemu::Site site = {}) { return vfemu::converge(2 * site.line); }

// `self` is the caller's lane, and `first` the first lane of its segment.
#define VFEMU_SHUFFLE(name, Operand, source)                                                       \
  template <class T>                                                                               \
  vfemu::Shuffled<T> name(unsigned mask, T value, Operand n, int width = 32, vfemu::Site site = {}) { \
    unsigned self = vfemu::lane(), first = self & -width, k = n & 31;                              \
    return vfemu::shuffle<vfemu::Shuffled<T>>(mask, value, source, site);                          \
  }
VFEMU_SHUFFLE(__shfl_sync, int, first + (k & (width - 1)))
VFEMU_SHUFFLE(__shfl_up_sync, unsigned, self >= first + k ? self - k : self)
VFEMU_SHUFFLE(__shfl_down_sync, unsigned, self + k < first + width ? self + k : self)
VFEMU_SHUFFLE(__shfl_xor_sync, int, (self ^ k) < first + width ? self ^ k : self)
#undef VFEMU_SHUFFLE

inline unsigned __ballot_sync(unsigned mask, int predicate, vfemu::Site site = {}) {
  return vfemu::exchange(mask, predicate != 0, 0, site).nonzero;
}
inline int __any_sync(unsigned mask, int p, vfemu::Site site = {}) {
  return __ballot_sync(mask, p, site) != 0;
}
inline int __all_sync(unsigned mask, int p, vfemu::Site site = {}) { return !__any_sync(mask, !p, site); }
inline int __uni_sync(unsigned mask, int predicate, vfemu::Site site = {}) {
  vfemu::Exchange vote = vfemu::exchange(mask, predicate != 0, 0, site);
  return vote.nonzero == 0 || vote.nonzero == vote.lanes;
}

template <class T> unsigned __match_any_sync(unsigned mask, T value, vfemu::Site site = {}) {
  unsigned same = 0;
  vfemu::each_lane(mask, value, site, [&](unsigned lane, T other) {
    if (__builtin_memcmp(&other, &value, sizeof(T)) == 0) same |= 1u << lane;
  });
  return same;
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* all, vfemu::Site site = {}) {
  unsigned same = __match_any_sync(mask, value, site);
  *all = same == __ballot_sync(mask, 1, site);
  return *all ? mask : 0;
}

#define VFEMU_REDUCE(name, T, result)                                           \
  inline T __reduce_##name##_sync(unsigned mask, T value, vfemu::Site site = {}) { \
    return vfemu::fold(mask, value, site, [](auto a, auto b) { return result; }); \
  }
VFEMU_REDUCE(add, int, a + b) VFEMU_REDUCE(add, unsigned, a + b)
VFEMU_REDUCE(min, int, a < b ? a : b) VFEMU_REDUCE(min, unsigned, a < b ? a : b)
VFEMU_REDUCE(max, int, a > b ? a : b) VFEMU_REDUCE(max, unsigned, a > b ? a : b)
VFEMU_REDUCE(and, unsigned, a & b) VFEMU_REDUCE(or, unsigned, a | b) VFEMU_REDUCE(xor, unsigned, a ^ b)
#undef VFEMU_REDUCE
