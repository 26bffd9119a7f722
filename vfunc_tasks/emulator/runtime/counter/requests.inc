// From a warp's accesses as the source has them to the requests that nvcc's code would make. nvcc keeps a
// loaded value in a register, and joins neighbouring accesses into one of up to 16 bytes.
namespace vfemu {
namespace {
namespace counter {

constexpr size_t MOST_KNOWN = 64, MOST_OPEN = 128;  // about what fits in a thread's registers
// Unasked, nvcc does not unroll a loop that has more inner iterations than this in each of its own.
constexpr size_t MOST_UNROLLED = 64;

// Two requests with the same `pattern` have the same lanes, and their addresses differ by a constant.
struct Footprint {
  uintptr_t first;       // the first lane's address
  uintptr_t spread = 0;  // all the bits in which another lane's offset is set
  uint64_t pattern;
  const void* region;  // the shared variable; null for global memory, where any two pointers may be equal
  unsigned width;

  Footprint(const Request& request, const Worker& w) : pattern(request.lanes), width(request.width) {
    first = request.addresses[__builtin_ctz(request.lanes)];
    for (unsigned rest = request.lanes; rest; rest &= rest - 1) {
      uintptr_t offset = request.addresses[__builtin_ctz(rest)] - first;
      spread |= offset;
      pattern = (pattern ^ pattern >> 29 ^ offset) * 0x9e3779b97f4a7c15;
    }
    region = is_global(request.kind) ? nullptr : nearest_shared(w, first).start;
  }
  bool holds(const Footprint& other) const {
    return pattern == other.pattern && first <= other.first && other.first + other.width <= first + width;
  }
  // The compiler can only tell accesses apart that are a small constant apart, as a struct's members are.
  bool may_overlap(const Footprint& other) const {
    if (region != other.region) return false;
    bool are_neighbours = pattern == other.pattern && first - other.first + 64 < 128;
    return !are_neighbours || (first < other.first + other.width && other.first < first + width);
  }
};

class Compiler {
 public:
  void add(const Request& request, const Worker& w, Totals& totals) {
    Footprint here(request, w);
    bool stores = is_store(request.kind);
    if (request.is_atomic) forget(totals);
    if (!request.is_strong && !stores && recall(here)) return;
    auto conflicts = [&](const Open& each) { return each.stores != stores && each.at.may_overlap(here); };
    bool any_opposite = stores ? open_stores_ < open_.size() : open_stores_ > 0;
    if (open_.size() == MOST_OPEN || (any_opposite && std::any_of(open_.begin(), open_.end(), conflicts)))
      close(totals);
    if (stores) drop_known([&](const Known& each) { return each.at.may_overlap(here); });
    if (!request.is_strong) remember(here);
    if (request.is_strong || request.widest <= request.width) return totals.add(request);
    open_.push_back({here, stores, unsigned(requests_.size())});
    requests_.push_back(request);
    open_stores_ += stores;
  }

  // Accesses are joined only within straight code. A value lasts for as long as each iteration uses it.
  void pass(const Request& request, Branch kind, Totals& totals) {
    ++branches_;
    if (kind == Branch::fixed_loop && has_long_iterations(request)) kind = Branch::loop;
    if (kind == Branch::fixed_loop || kind == Branch::unrolled_loop) return;
    close(totals);
    if (kind == Branch::loop) drop_known([](Known& each) { return std::exchange(each.is_old, true); });
  }

  // After a barrier or an atomic, other threads may have changed anything.
  void forget(Totals& totals) {
    close(totals);
    known_.clear();
  }

 private:
  struct Known { Footprint at; bool is_old; };
  struct Open { Footprint at; bool stores; unsigned index; };

  bool has_long_iterations(const Request& test) {
    uint64_t& last = loops_[test.site];  // 0 outside the loop
    bool is_long = last && branches_ - last > MOST_UNROLLED;
    last = test.addresses[__builtin_ctz(test.lanes)] ? branches_ : 0;
    return is_long;
  }
  bool recall(const Footprint& here) {
    for (Known& each : known_)
      if (each.at.holds(here)) return each.is_old = false, true;
    return false;
  }
  void remember(const Footprint& here) {
    if (known_.size() < MOST_KNOWN) known_.push_back({here, false});
    else known_[oldest_++ % MOST_KNOWN] = {here, false};
  }
  template <class Test> void drop_known(Test test) {
    size_t kept = 0;
    for (Known& each : known_)
      if (!test(each)) known_[kept++] = each;
    known_.erase(known_.begin() + kept, known_.end());
  }

  void close(Totals& totals) {
    if (open_.empty()) return;
    auto key = [](const Open& each) {
      return std::tuple(each.stores, each.at.pattern, each.at.first, each.index);
    };
    std::sort(open_.begin(), open_.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
    join(open_.data(), open_.data() + open_.size(), 16, totals);
    open_.clear(), requests_.clear(), open_stores_ = 0;
  }

  // Makes one request of those in each aligned `width` bytes, if they fill it. A load may leave a few out.
  void join(const Open* start, const Open* last, unsigned width, Totals& totals) {
    for (const Open* end; start != last; start = end) {
      unsigned covered = 0, widest = 16, index = start->index;
      for (end = start; end != last && end->stores == start->stores && end->at.pattern == start->at.pattern &&
                        end->at.first / width == start->at.first / width; ++end) {
        covered |= ((1u << end->at.width) - 1) << end->at.first % width;
        widest = std::min<unsigned>(widest, requests_[end->index].widest);
        index = start->stores ? std::max(index, end->index) : std::min(index, end->index);
      }
      unsigned needed = start->stores ? width : width * 3 / 4 + (width < 16);
      bool is_aligned = widest >= width && start->at.spread % width == 0;
      if (end - start > 1 && is_aligned && unsigned(__builtin_popcount(covered)) >= needed) {
        Request joined = requests_[index];
        for (uintptr_t& address : joined.addresses) address -= address % width;
        joined.width = std::max<unsigned>(joined.width, width);
        totals.add(joined);
      } else if (end - start > 1 && width > WORD) {
        join(start, end, width / 2, totals);
      } else {
        for (const Open* each = start; each != end; ++each) totals.add(requests_[each->index]);
      }
    }
  }

  std::vector<Known> known_;
  std::vector<Open> open_;  // those that may still be joined with a later one
  std::vector<Request> requests_;
  size_t oldest_ = 0, open_stores_ = 0;
  uint64_t branches_ = 0;
  std::unordered_map<int32_t, uint64_t> loops_;  // by site: `branches_` at the start of the iteration
};

}  // namespace counter
}  // namespace
}  // namespace vfemu
