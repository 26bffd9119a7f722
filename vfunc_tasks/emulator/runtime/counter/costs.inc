// What one request of a warp costs. The rules give Nsight Compute's figures for `tests/textbook/banks.cu`.
namespace vfemu {
namespace {
namespace counter {

constexpr unsigned SECTOR = 32, BANKS = 32, WORD = 4;

enum Kind : unsigned char { global_load, global_store, shared_load, shared_store, branch };
constexpr const char* KIND_NAMES[] = {"global_load", "global_store", "shared_load", "shared_store", "branch"};
constexpr bool is_store(Kind kind) { return kind == global_store || kind == shared_store; }
constexpr bool is_global(Kind kind) { return kind == global_load || kind == global_store; }

// One instruction, as the lanes of a warp execute it together.
struct Request {
  int32_t site;  // the instruction's offset from `Access::origin`
  Kind kind;
  unsigned char width;   // in bytes, for each lane
  unsigned char widest;  // up to this width nvcc can join it with its neighbours
  bool is_strong;        // atomic or volatile, so nvcc leaves it as it is
  bool is_atomic;
  bool collides;  // an atomic for which lanes on one word take turns
  unsigned lanes;
  uintptr_t addresses[32];  // for a branch, the paths
};

struct Cost { unsigned actual, ideal; };

// Writes the sorted values of `address / unit` for these lanes, and returns how many there are.
unsigned units_of(const Request& request, unsigned lanes, unsigned unit, bool distinct, uintptr_t* units) {
  uintptr_t* end = units;
  for (; lanes; lanes &= lanes - 1) *end++ = request.addresses[__builtin_ctz(lanes)] / unit;
  if (!std::is_sorted(units, end)) std::sort(units, end);
  return (distinct ? std::unique(units, end) : end) - units;
}

// A wavefront delivers one word from each bank. An access of several words covers the next banks likewise.
unsigned wavefronts(const Request& request, unsigned lanes) {
  uintptr_t words[32];
  unsigned char in_bank[BANKS] = {}, most = 0;
  for (unsigned i = units_of(request, lanes, WORD, !request.collides, words); i--;)
    most = std::max(most, ++in_bank[words[i] % BANKS]);
  return most;
}

bool lanes_pair_up(const Request& request, unsigned distance) {
  for (unsigned lane = 0; lane < 32; ++lane)
    if (request.lanes >> lane & request.lanes >> (lane ^ distance) & 1)
      if (request.addresses[lane] != request.addresses[lane ^ distance]) return false;
  return true;
}

// Accesses of 8 and 16 bytes are served by half and quarter warps. Two of those groups are loaded at once if
// neighbouring lanes share their addresses, and nothing conflicts.
unsigned shared_cost(const Request& request) {
  if (request.width <= WORD) return wavefronts(request, request.lanes);
  unsigned size = BANKS * WORD / request.width, group = (1u << size) - 1, total = 0;
  bool pairs = request.kind == shared_load && (lanes_pair_up(request, 1) || lanes_pair_up(request, 2));
  for (unsigned first = 0; first < 32; first += 2 * size) {
    unsigned one = request.lanes & group << first, other = request.lanes & group << (first + size);
    if (pairs && wavefronts(request, one | other) == 1) total += 1;
    else total += wavefronts(request, one) + wavefronts(request, other);
  }
  return total;
}

// The ideal is the cost if the lanes' bytes were packed together, unless lanes that share some do better.
Cost cost_of(const Request& request) {
  uintptr_t units[32];
  if (request.kind == branch) return {units_of(request, request.lanes, 1, true, units), 1};
  bool global = is_global(request.kind);
  unsigned actual = global ? units_of(request, request.lanes, SECTOR, true, units) : shared_cost(request);
  unsigned unit = global ? SECTOR : BANKS * WORD, bytes = __builtin_popcount(request.lanes) * request.width;
  return {actual, std::min(actual, (bytes + unit - 1) / unit)};
}

struct Total {
  double requests = 0, actual = 0, ideal = 0;
  Request worst{};
  Cost worst_cost{};

  void add(const Request& request, Cost cost, double count, double all_actual, double all_ideal) {
    requests += count, actual += all_actual, ideal += all_ideal;
    if (cost.actual - cost.ideal > worst_cost.actual - worst_cost.ideal) worst = request, worst_cost = cost;
  }
};

// By instruction and kind.
struct Totals {
  std::unordered_map<uint64_t, Total> all;

  void add(const Request& request) {
    Cost cost = cost_of(request);
    all[uint64_t(uint32_t(request.site)) << 8 | request.kind].add(request, cost, 1, cost.actual, cost.ideal);
  }
  void add(const Totals& other, double weight) {
    for (auto& [key, t] : other.all)
      all[key].add(t.worst, t.worst_cost, weight * t.requests, weight * t.actual, weight * t.ideal);
  }
};

}  // namespace counter
}  // namespace
}  // namespace vfemu
