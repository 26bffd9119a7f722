// The driver's virtual memory. A block is a file in memory, so it keeps its contents from one address to the
// next. Each stretch of mappings that the device may use is one allocation of the heap.
namespace {

struct VirtualMemory {
  // It lives while the program has its handle, or a mapping of it.
  struct Block {
    int file;
    size_t bytes;

    Block(int file, size_t bytes) : file(file), bytes(bytes) {
      the<Heap>().used += bytes, the<Heap>().used_by_blocks += bytes;
    }
    ~Block() { close(file), the<Heap>().used -= bytes, the<Heap>().used_by_blocks -= bytes; }
  };
  struct Mapping {
    size_t bytes;
    std::shared_ptr<Block> block;
    bool is_open = false;
  };
  std::map<uintptr_t, size_t> reserved;  // this and the next are by their start
  std::map<uintptr_t, Mapping> mappings;
  std::map<unsigned long long, std::shared_ptr<Block>> blocks;
  unsigned long long last_block = 0;

  bool is_reserved(uintptr_t start, size_t bytes) const {
    auto next = reserved.upper_bound(start);
    return next != reserved.begin() && start + bytes <= std::prev(next)->first + std::prev(next)->second;
  }
  bool has_mapping_in(uintptr_t start, size_t bytes) const {
    auto next = mappings.lower_bound(start + bytes);
    return next != mappings.begin() && std::prev(next)->first + std::prev(next)->second.bytes > start;
  }
  // The starts of the mappings that make up exactly this range; none if there are no such.
  std::vector<uintptr_t> mappings_of(uintptr_t start, size_t bytes) const {
    std::vector<uintptr_t> starts;
    uintptr_t at = start;
    for (; at < start + bytes && mappings.count(at); at += mappings.at(at).bytes) starts.push_back(at);
    return at == start + bytes ? starts : std::vector<uintptr_t>();
  }

  void update_heap() const {
    Heap& heap = the<Heap>();
    for (Allocation each : std::vector(heap.allocations))
      if (each.is_virtual) heap.remove(each.start);
    ++heap.releases;
    for (auto [start, mapping] : mappings) {
      if (!mapping.is_open) continue;
      if (Allocation* before = heap.find(start - 1); before && before->is_virtual) before->size += mapping.bytes;
      else heap.add({start, mapping.bytes, Space::device, nullptr, {}, false, true});
    }
  }
};

bool is_in_granules(uintptr_t number) { return number % driver::GRANULE == 0; }

}  // namespace

cudaError_t driver::reserve(void** start, size_t bytes, size_t alignment, void* wish) {
  return api([&] {
    if (!start || !bytes || !is_in_granules(bytes) || alignment & (alignment - 1)) return cudaErrorInvalidValue;
    alignment = std::max(alignment, GRANULE);
    // The spare pages align the start. The system grants a wish only if they are free too.
    size_t spare = alignment + GRANULE;
    char* pages = map_pages(bytes + spare, PROT_NONE, wish);
    if (!pages) return cudaErrorMemoryAllocation;
    size_t before = -uintptr_t(pages) % alignment;
    munmap(pages, before), munmap(pages + before + bytes, spare - before);
    the<VirtualMemory>().reserved[uintptr_t(*start = pages + before)] = bytes;
    return cudaSuccess;
  });
}

cudaError_t driver::unreserve(void* start, size_t bytes) {
  return api([&] {
    auto& memory = the<VirtualMemory>();
    auto found = memory.reserved.find(uintptr_t(start));
    if (found == memory.reserved.end() || found->second != bytes) return cudaErrorInvalidValue;
    if (memory.has_mapping_in(uintptr_t(start), bytes)) return cudaErrorInvalidValue;
    return munmap(start, bytes), memory.reserved.erase(found), cudaSuccess;
  });
}

cudaError_t driver::create_block(unsigned long long* block, size_t bytes) {
  return api([&] {
    if (!block || !bytes || !is_in_granules(bytes)) return cudaErrorInvalidValue;
    Heap& heap = the<Heap>();
    if (bytes > heap.capacity - heap.used) return cudaErrorMemoryAllocation;
    int file = memfd_create("vfemu-block", MFD_CLOEXEC);
    if (file < 0) return needs_gpu("more blocks of virtual memory than this process may have files");
    void* pages = ftruncate(file, bytes) ? MAP_FAILED : mmap(nullptr, bytes, PROT_WRITE, MAP_SHARED, file, 0);
    if (pages == MAP_FAILED) return close(file), cudaErrorMemoryAllocation;
    poison(static_cast<char*>(pages), bytes), munmap(pages, bytes);
    auto& memory = the<VirtualMemory>();
    memory.blocks[*block = ++memory.last_block] = std::make_shared<VirtualMemory::Block>(file, bytes);
    return cudaSuccess;
  });
}

cudaError_t driver::release_block(unsigned long long block) {
  return api([&] { return the<VirtualMemory>().blocks.erase(block) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t driver::map(void* start, size_t bytes, unsigned long long block) {
  return api([&] {
    auto& memory = the<VirtualMemory>();
    auto found = memory.blocks.find(block);
    uintptr_t address = uintptr_t(start);
    if (found == memory.blocks.end() || !bytes || !is_in_granules(address | bytes)) return cudaErrorInvalidValue;
    if (bytes != found->second->bytes) return cudaErrorNotSupported;
    if (memory.has_mapping_in(address, bytes)) return cudaErrorInvalidValue;
    // The driver may accept this, if it holds those addresses for itself.
    if (!memory.is_reserved(address, bytes)) return needs_gpu("a mapping that is not within one reservation");
    if (mmap(start, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, found->second->file, 0) == MAP_FAILED)
      return cudaErrorMemoryAllocation;
    watch_host_faults();
    return memory.mappings[address] = {bytes, found->second}, cudaSuccess;
  });
}

cudaError_t driver::set_access(void* start, size_t bytes, bool is_open) {
  return api([&] {
    auto& memory = the<VirtualMemory>();
    auto starts = memory.mappings_of(uintptr_t(start), bytes);
    for (uintptr_t each : starts) memory.mappings[each].is_open = is_open;
    memory.update_heap();
    return starts.empty() ? cudaErrorInvalidValue : cudaSuccess;
  });
}

cudaError_t driver::unmap(void* start, size_t bytes) {
  return api([&] {
    auto& memory = the<VirtualMemory>();
    auto starts = memory.mappings_of(uintptr_t(start), bytes);
    if (starts.empty() && memory.has_mapping_in(uintptr_t(start), bytes))
      return needs_gpu("unmapping a range that is not exactly some mappings");
    if (starts.empty()) return cudaErrorInvalidValue;
    for (uintptr_t each : starts) memory.mappings.erase(each);
    memory.update_heap();
    return map_pages(bytes, PROT_NONE, start, MAP_FIXED), cudaSuccess;
  });
}
