// Thread blocks, their tiles, coalesced groups and the grid.
#pragma once
#include <stdint.h>

#include "cuda_runtime.h"

#ifndef VFEMU_HOST_ONLY
namespace cooperative_groups {

// Some lanes of the caller's warp; else a tile of `span` threads in several warps; else the whole block.
class thread_group {
 public:
  explicit thread_group(unsigned lanes, unsigned span = 0) : lanes_(lanes), span_(span) {}
  unsigned size() const {
    return lanes_ ? __popc(lanes_) : span_ ? span_ : blockDim.x * blockDim.y * blockDim.z;
  }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const {
    return lanes_ ? __popc(lanes_ & ((1u << vfemu::lane()) - 1)) : vfemu::thread_rank() & (span_ - 1);
  }
  void sync(vfemu::Site site = {}) const {
    if (span_) vfemu::tile_exchange(span_, 0, 0, site);
    else lanes_ ? __syncwarp(lanes_, site) : __syncthreads(site);
  }

  unsigned lanes_, span_;
};

class thread_block : public thread_group {
 public:
  thread_block() : thread_group(0) {}
  static void sync(vfemu::Site site = {}) { __syncthreads(site); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }

  bool has_tile_memory_ = __CUDA_ARCH_LIST__ >= 800;  // newer GPUs reserve it themselves
};
inline thread_block this_thread_block() { return {}; }

template <unsigned MaxBlockSize = 1024> struct block_tile_memory {};
template <unsigned MaxBlockSize> thread_block this_thread_block(block_tile_memory<MaxBlockSize>&) {
  thread_block block;
  block.has_tile_memory_ = true;
  return block;
}

class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned lanes, unsigned rank = 0, unsigned count = 1)
      : thread_group(lanes), rank_(rank), count_(count) {}
  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return count_; }

  template <class Value> Value shfl(Value value, unsigned rank, vfemu::Site site = {}) const {
    unsigned rest = lanes_;
    for (rank %= size(); rank; --rank) rest &= rest - 1;
    return vfemu::shuffle(lanes_, value, __builtin_ctz(rest), site);
  }
  template <class Value> Value shfl_up(Value value, unsigned delta, vfemu::Site site = {}) const {
    return shfl_or_keep(value, thread_rank() - delta, site);
  }
  template <class Value> Value shfl_down(Value value, unsigned delta, vfemu::Site site = {}) const {
    return shfl_or_keep(value, thread_rank() + delta, site);
  }
  template <class Value> Value shfl_xor(Value value, unsigned bits, vfemu::Site site = {}) const {
    return shfl_or_keep(value, thread_rank() ^ bits, site);
  }
  int any(int predicate, vfemu::Site site = {}) const { return __any_sync(lanes_, predicate, site); }
  int all(int predicate, vfemu::Site site = {}) const { return __all_sync(lanes_, predicate, site); }
  unsigned ballot(int p, vfemu::Site site = {}) const { return ranks(__ballot_sync(lanes_, p, site)); }
  template <class Value> unsigned match_any(Value value, vfemu::Site site = {}) const {
    return ranks(__match_any_sync(lanes_, value, site));
  }
  template <class Value> unsigned match_all(Value value, int& all, vfemu::Site site = {}) const {
    return ranks(__match_all_sync(lanes_, value, &all, site));
  }

 private:
  template <class Value> Value shfl_or_keep(Value value, unsigned rank, vfemu::Site site) const {
    return shfl(value, rank < size() ? rank : thread_rank(), site);
  }
  unsigned ranks(unsigned lanes) const {
    unsigned result = 0;
    for (unsigned rest = lanes_, rank = 0; rest; rest &= rest - 1, ++rank)
      if (lanes & rest & -rest) result |= 1u << rank;
    return result;
  }
  unsigned rank_, count_;
};

inline coalesced_group coalesced_threads(vfemu::Site site = {}) {
  return coalesced_group(__activemask(site));
}
template <class Value>
coalesced_group labeled_partition(const coalesced_group& g, Value label, vfemu::Site site = {}) {
  unsigned lanes = __match_any_sync(g.lanes_, label, site), first = lanes & -lanes;
  unsigned firsts = __ballot_sync(g.lanes_, first >> vfemu::lane() == 1, site);
  // The parts are ranked by their first lanes, except that false comes before true.
  unsigned rank = __popc(firsts & (first - 1));
  if constexpr (std::is_same_v<Value, bool>) rank = label && lanes != g.lanes_;
  return coalesced_group(lanes, rank, __popc(firsts));
}
inline coalesced_group binary_partition(const coalesced_group& g, bool side, vfemu::Site site = {}) {
  return labeled_partition(g, side, site);
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  if (size == 0 || size > 32 || (size & (size - 1))) __trap();
  unsigned tile = parent.thread_rank() / size, lanes = 0;
  if (!parent.lanes_) lanes = ~0u >> (32 - size) << (vfemu::lane() & -size);
  for (unsigned rest = parent.lanes_, rank = 0; rest; rest &= rest - 1, ++rank)
    if (rank / size == tile) lanes |= rest & -rest;
  return coalesced_group(lanes, tile, (parent.size() + size - 1) / size);
}

}  // namespace cooperative_groups

namespace vfemu {
// A tile of several warps.
class WideTile : public cooperative_groups::thread_group {
 public:
  WideTile(unsigned span, unsigned rank, unsigned count)
      : thread_group(0, span), rank_(rank), count_(count) {}
  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return count_; }

  template <class Value> Value shfl(Value value, unsigned rank, Site site = {}) const {
    for (size_t done = 0; done < sizeof value; done += 8) {
      size_t bytes = sizeof value - done < 8 ? sizeof value - done : 8;
      u64 word = 0;
      __builtin_memcpy(&word, (char*)&value + done, bytes);
      word = tile_exchange(span_, word, rank, site).value;
      __builtin_memcpy((char*)&value + done, &word, bytes);
    }
    return value;
  }
  int any(int p, Site site = {}) const { return tile_exchange(span_, p != 0, 0, site).tally.yes != 0; }
  int all(int p, Site site = {}) const { return !any(!p, site); }

 private:
  unsigned rank_, count_;
};
template <unsigned Size>
using TileBase = std::conditional_t<(Size > 32), WideTile, cooperative_groups::coalesced_group>;
}  // namespace vfemu

namespace cooperative_groups {

template <unsigned Size, class Parent = void> class thread_block_tile : public vfemu::TileBase<Size> {
  using Base = vfemu::TileBase<Size>;
  static_assert(Size && !(Size & (Size - 1)), "a tile's size must be a power of two");

 public:
  explicit thread_block_tile(const Base& group) : Base(group) {}
  template <class Other> thread_block_tile(const thread_block_tile<Size, Other>& tile) : Base(tile) {}
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return vfemu::thread_rank() % Size; }
};

template <unsigned Size, class Parent> thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  if constexpr (Size <= 32) {
    return thread_block_tile<Size, Parent>(cooperative_groups::tiled_partition(parent, Size));
  } else {
    if constexpr (std::is_same_v<Parent, thread_block>)
      if (!parent.has_tile_memory_) __trap();
    unsigned count = (parent.size() + Size - 1) / Size;
    return thread_block_tile<Size, Parent>(vfemu::WideTile(Size, parent.thread_rank() / Size, count));
  }
}
inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

class grid_group {
 public:
  template <class Group, class = std::enable_if_t<std::is_same_v<Group, thread_group>>>
  operator Group() const {
    static_assert(sizeof(Group) == 0, "needs a GPU: a grid used as a thread_group");
  }
  bool is_valid() const { return vfemu::is_cooperative(); }
  void sync(vfemu::Site site = {}) const { vfemu::grid_barrier(site); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z);
  }
  static unsigned long long size() { return num_blocks() * thread_block().size(); }
  static unsigned long long num_threads() { return size(); }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block().size() + vfemu::thread_rank();
  }
};
inline grid_group this_grid() { return {}; }

template <class Group> void sync(const Group& group, vfemu::Site site = {}) { group.sync(site); }
template <class Group> void synchronize(const Group& group, vfemu::Site site = {}) { group.sync(site); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.size(); }

}  // namespace cooperative_groups
#endif
