// Global memory: which addresses the device owns, and when the host may touch them.
namespace vfemu {
namespace {

// Each allocation has poisoned slack on both sides, because a GPU lets small overruns pass. Beyond the slack
// is a gap in which accesses fault. Both are multiples of every page size.
constexpr size_t SLACK = 64 << 10, POISONED_SLACK = 4 << 10, GAP = 16 << 20;
constexpr size_t QUARANTINE = 64;  // freed allocations whose addresses are not used again yet

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

// Both ends are rounded outwards to a word.
void poison(char* start, size_t bytes) {
  size_t odd = reinterpret_cast<uintptr_t>(start) % 4;
  wmemset(reinterpret_cast<wchar_t*>(start - odd), wchar_t(POISON), round_up(odd + bytes, 4) / 4);
}
bool is_poison(uintptr_t address, size_t bytes) {
  auto* p = reinterpret_cast<const unsigned char*>(address);
  for (size_t i = 0; i < 2 && i < bytes; ++i)
    if (p[i] != uint8_t(POISON >> (address + i) % 2 * 8)) return false;
  return bytes <= 2 || !memcmp(p, p + 2, bytes - 2);
}

char* map_pages(size_t bytes, int protection, void* start = nullptr, int flags = 0) {
  void* pages = mmap(start, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<char*>(pages);
}

enum class Space { device, managed, pinned, registered, symbol, freed };

struct Allocation {
  uintptr_t start;
  size_t size;
  Space space;
  cudaMemPool_t pool = nullptr;
  Written written = {};
  bool of_graph = false;  // a graph allocates it at this address each time it runs
  bool is_virtual = false;  // the program mapped it through the driver, so it has no slack and no gaps

  bool is_mapped_here() const { return space != Space::registered && space != Space::symbol && !is_virtual; }
  size_t gap() const { return is_virtual ? 0 : GAP; }
  bool host_may_use() const {
    return space == Space::managed || space == Space::pinned || space == Space::registered;
  }
  // An access between `low` and `high` is attributed to this allocation.
  uintptr_t low() const { return is_mapped_here() ? start - SLACK - GAP : start; }
  uintptr_t high() const {
    return is_mapped_here() ? start + round_up(size, SLACK) + SLACK + GAP : start + size;
  }
  bool spans(uintptr_t address, size_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
  bool holds(uintptr_t address, size_t bytes) const { return space != Space::freed && spans(address, bytes); }
  bool is_near(uintptr_t address) const { return address >= low() + gap() && address < high() - gap(); }
  bool protect(int protection) const {
    return !mprotect(reinterpret_cast<void*>(low() + gap()), high() - low() - 2 * gap(), protection);
  }
};

struct Heap {
  std::vector<Allocation> allocations;  // by address
  std::vector<uintptr_t> quarantine;
  size_t used = 0, releases = 0;
  size_t used_by_blocks = 0;  // the part that is virtual memory, which outlives the context
  const size_t capacity = size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2;
  bool has_managed_variables = false;
  bool host_is_open = false;  // kernels may use the host's memory

  auto after(uintptr_t address) {
    return std::upper_bound(allocations.begin(), allocations.end(), address,
                            [](uintptr_t a, const Allocation& b) { return a < b.high(); });
  }
  Allocation* find(uintptr_t address) {
    auto found = after(address);
    return found != allocations.end() && found->low() <= address ? &*found : nullptr;
  }
  Allocation* find(const void* pointer) { return find(reinterpret_cast<uintptr_t>(pointer)); }
  void add(Allocation allocation) { allocations.insert(after(allocation.start), allocation); }
  void remove(uintptr_t start) {
    auto found = after(start);
    if (found->is_mapped_here()) munmap(reinterpret_cast<void*>(found->low()), found->high() - found->low());
    free(found->written.bits);
    allocations.erase(found);
  }

  // Addresses with no memory yet; null if there are none left.
  Allocation* reserve(size_t size) {
    char* pages = map_pages(round_up(size, SLACK) + 2 * (SLACK + GAP), PROT_NONE);
    if (!pages) return nullptr;
    add({reinterpret_cast<uintptr_t>(pages + GAP + SLACK), size, Space::freed});
    return find(pages);
  }

  cudaError_t fill(Allocation& allocation, Space space) {
    char* start = reinterpret_cast<char*>(allocation.start);
    size_t size = allocation.size;
    if (size > capacity - used || !allocation.protect(PROT_READ | PROT_WRITE))
      return cudaErrorMemoryAllocation;
    // Each launch opens and closes the allocation, which takes time for each of its pages.
    madvise(start, round_up(size, SLACK), MADV_HUGEPAGE);
    poison(start - POISONED_SLACK, size + 2 * POISONED_SLACK);
    if (space == Space::device) allocation.protect(PROT_NONE);
    if (space == Space::device && sanitizing)
      allocation.written.bits = static_cast<unsigned char*>(calloc(size / 8 + 1, 1));
    allocation.space = space;
    used += size;
    return cudaSuccess;
  }

  cudaError_t allocate(void** pointer, size_t size, Space space) {
    if (!pointer) return cudaErrorInvalidValue;
    *pointer = nullptr;
    if (size == 0) return cudaSuccess;
    Allocation* allocation = size > capacity - used ? nullptr : reserve(size);
    if (!allocation) return cudaErrorMemoryAllocation;
    if (cudaError_t error = fill(*allocation, space)) return remove(allocation->start), error;
    *pointer = reinterpret_cast<void*>(allocation->start);
    return cudaSuccess;
  }

  void release(Allocation& allocation) {
    madvise(reinterpret_cast<void*>(allocation.low()), allocation.high() - allocation.low(), MADV_DONTNEED);
    allocation.protect(PROT_NONE);
    allocation.space = Space::freed;
    free(std::exchange(allocation.written.bits, nullptr));
    used -= allocation.size;
    ++releases;
    if (allocation.of_graph) return;
    quarantine.push_back(allocation.start);
    if (quarantine.size() <= QUARANTINE) return;
    remove(quarantine.front());
    quarantine.erase(quarantine.begin());
  }

  void clear() {
    for (size_t index = allocations.size(); index--;)
      if (!allocations[index].is_virtual) remove(allocations[index].start);
    quarantine.clear();
    used = used_by_blocks;
    ++releases;
  }
};

// Device memory is closed except during a copy or a launch, so host code that touches it faults here too.
class DeviceAccess {
 public:
  void open(const Allocation* allocation) {
    if (!allocation) return;
    if (allocation->space == Space::symbol) open(the<Variables>().find(allocation->start));
    if (allocation->space != Space::device) return;
    allocation->protect(PROT_READ | PROT_WRITE);
    opened_.push_back(*allocation);
  }
  void open(Variable* variable) {
    if (variable && variable->reveal()) revealed_.push_back(variable);
  }
  ~DeviceAccess() {
    for (Variable* variable : revealed_) variable->hide();
    for (const Allocation& allocation : opened_) allocation.protect(PROT_NONE);
  }

 private:
  std::vector<Allocation> opened_;
  std::vector<Variable*> revealed_;
};

// This bit is set in a host pointer that is passed to a kernel, so that using the pointer faults.
constexpr uintptr_t HOST_POINTER_BIT = uintptr_t(1) << 54;
__thread const char* passed_foreign;  // what such a pointer points to
bool is_private(uintptr_t address);  // whether it is in the running block's local or shared memory

// A parameter of a kernel, for messages.
struct Pointer {
  const char* name;
  char* start;
  size_t size;
  Shape shape;
};
thread_local std::vector<Pointer> passed_pointers;

std::string relative_to(uintptr_t address, uintptr_t start, size_t size, const std::string& what) {
  if (address < start) return format("%zu bytes before %s of %zu bytes", start - address, what.c_str(), size);
  return format("at offset %zu of %s of %zu bytes", address - start, what.c_str(), size);
}

std::string describe(uintptr_t address, const Allocation& allocation) {
  const char* what = allocation.space == Space::freed    ? "a freed allocation"
                     : allocation.space == Space::symbol ? "a global variable"
                                                         : "a global allocation";
  return relative_to(address, allocation.start, allocation.size, what);
}

std::string describe(uintptr_t address, const Variable& variable) {
  return relative_to(address, uintptr_t(variable.start), variable.size, format("`%s`", variable.name));
}

// The start of a message. It has the index if the type of the array is known.
template <class Array> std::string out_of_bounds(uintptr_t address, const Array& array) {
  auto [element, inner] = array.shape;
  if (!element || !*array.name) return "out of bounds: ";
  long offset = address - uintptr_t(array.start), count = array.size / element;
  long index = offset / element - (offset < 0 && offset % element);
  std::string indexes, sizes;
  for (long extent : {inner[1], inner[0]}) {
    if (!extent) continue;
    long rest = (index % extent + extent) % extent;
    indexes = format("[%ld]", rest) + indexes, sizes = format(" by %ld", extent) + sizes;
    index = (index - rest) / extent, count /= extent;
  }
  return format("%s[%ld]%s is out of bounds, as `%s` has %ld%s element%s: ", array.name, index,
                indexes.c_str(), array.name, count, sizes.c_str(), count == 1 && sizes.empty() ? "" : "s");
}

// Counts from the last of the kernel's pointers into the allocation, or for an underrun from the first.
std::string out_of_bounds(uintptr_t address, size_t size, const Allocation& allocation,
                          const std::vector<Pointer>& pointers) {
  if (allocation.space == Space::freed) return "";
  bool is_before = address < allocation.start;
  Pointer best{"", nullptr, 0, {}};
  for (const Pointer& each : pointers)
    if (allocation.holds(uintptr_t(each.start), 0) && (!best.start || (each.start < best.start) == is_before))
      best = each;
  uintptr_t end = allocation.start + allocation.size;
  best.size = end - uintptr_t(best.start);
  return out_of_bounds(!is_before && address + size > end ? std::max(address, end) : address, best);
}

}  // namespace

const void* device_view(const void* pointer, const char* name, Shape shape) {
  passed_pointers.push_back({name, static_cast<char*>(const_cast<void*>(pointer)), 0, shape});
  uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (in_kernel()) {
    if (!is_private(address)) return pointer;
    passed_foreign = "the local or shared memory of the kernel that launched it";
    return reinterpret_cast<const void*>(address | HOST_POINTER_BIT);
  }
  std::lock_guard lock(api_mutex);
  Heap& heap = the<Heap>();
  if (!address || heap.host_is_open || heap.find(address) || heap.find(address - 1)) return pointer;
  Segment segment = segment_of(address);
  if (segment.module && (!segment.writable || heap.has_managed_variables)) return pointer;
  passed_foreign = "host memory";
  return reinterpret_cast<const void*>(address | HOST_POINTER_BIT);
}

bool note_managed_variables() { return the<Heap>().has_managed_variables = true; }
bool open_host_memory() { return the<Heap>().host_is_open = true; }

}  // namespace vfemu
