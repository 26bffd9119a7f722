// `__device__` and `__constant__` variables. On a GPU, host code that names one gets a separate copy that
// starts as zeros. Here both have one address, so the device's bytes are moved aside while host code runs.
namespace vfemu {
namespace {

constexpr size_t MAX_PUT_AWAY = 1 << 20;  // larger variables stay in place, since every launch copies them

struct Variable {
  const char* name;
  char* start;
  size_t size;
  Shape shape;
  bool host_may_use, is_constant;
  std::string put_away;  // empty while the device's bytes are in place

  void hide() {
    if (host_may_use || size > MAX_PUT_AWAY) return;
    put_away.assign(start, size);
    memset(start, 0, size);
  }
  // Returns whether it was hidden.
  bool reveal() {
    if (put_away.empty()) return false;
    if (*start || memcmp(start, start + 1, size - 1)) report_use("wrote", 0);
    memcpy(start, put_away.data(), size);
    put_away.clear();
    return true;
  }
  void report_use(const char* verb, uintptr_t code) const {
    std::string message = format("host code %s the device variable `%s`", verb, name);
    message += "; only cudaMemcpyToSymbol and cudaMemcpyFromSymbol reach the device's copy";
    report_host_finding(message, {code});
  }
};

struct Variables {
  std::map<uintptr_t, Variable> all;  // by address

  // The variable that holds the address, or else the nearest within `reach`.
  Variable* find(uintptr_t address, size_t reach = 0) {
    if (all.empty() || address + reach < all.begin()->first) return nullptr;
    auto above = all.upper_bound(address);
    size_t to_above = above == all.end() ? SIZE_MAX : above->first - address;
    if (above != all.begin()) {
      auto& [start, below] = *std::prev(above);
      if (address - start < below.size + std::min(reach, to_above)) return &below;
    }
    return to_above <= reach ? &above->second : nullptr;
  }
};

}  // namespace

bool note_variable(const char* name, const volatile void* address, size_t size, Shape shape,
                   bool host_may_use, bool is_constant) {
  char* start = static_cast<char*>(const_cast<void*>(address));
  Variable variable{name, start, size, shape, host_may_use, is_constant, {}};
  auto [at, is_new] = the<Variables>().all.insert({uintptr_t(start), variable});
  if (is_new) at->second.hide();
  return true;
}

}  // namespace vfemu
