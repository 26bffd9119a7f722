// Shared memory. Variables lie far apart, so that an overrun of one is never a valid access to another.
namespace vfemu {
namespace {

constexpr size_t SHARED_SPACING = 256 << 10, SHARED_MARGIN = 512;

void poison(const SharedVariable& variable) {
  poison(variable.start - SHARED_MARGIN, variable.size + 2 * SHARED_MARGIN);
}

char* add_shared(Worker& w, const char* name, size_t size, Shape shape = {}) {
  char* end = w.shared.empty() ? w.arena.shared() : w.shared.back().start + w.shared.back().size;
  char* start = reinterpret_cast<char*>(round_up(reinterpret_cast<uintptr_t>(end) + SHARED_SPACING, 1024));
  w.shared_bytes += size;
  if (w.shared_bytes > w.launch.shared_limit) {
    w.launch.refuse(cudaErrorInvalidValue, format("it needs %zu bytes of shared memory and may have %zu",
                                                  w.shared_bytes, w.launch.shared_limit));
    abandon();
  }
  if (start + size + SHARED_SPACING > w.arena.shared() + SHARED_ARENA) {
    w.launch.refuse(cudaErrorLaunchOutOfResources, "it has more shared variables than the emulator can hold");
    abandon();
  }
  w.shared.push_back({name, start, size, shape});
  poison(w.shared.back());
  return start;
}

inline const SharedVariable& nearest_shared(const Worker& w, uintptr_t address) {
  const SharedVariable* nearest = &w.shared.back();
  while (nearest != &w.shared[0] && address + SHARED_SPACING / 2 < uintptr_t(nearest->start)) --nearest;
  return *nearest;
}

std::string describe(uintptr_t address, const Worker& w, const SharedVariable& variable) {
  std::string what =
      format("%sshared array `%s`", &variable == &w.shared[0] ? "dynamic " : "", variable.name);
  return relative_to(address, reinterpret_cast<uintptr_t>(variable.start), variable.size, what);
}

// Without the sanitizer this still catches most stray writes, and a forgotten size in the launch.
void check_shared_margins(Worker& w) {
  if (w.found_overrun) return;
  for (const SharedVariable& variable : w.shared) {
    for (char* margin : {variable.start + variable.size, variable.start - SHARED_MARGIN}) {
      if (is_poison(uintptr_t(margin), SHARED_MARGIN)) continue;
      while (is_poison(uintptr_t(margin), 1)) ++margin;
      std::string where = describe(reinterpret_cast<uintptr_t>(margin), w, variable);
      add_finding(w.fibers[0], "out-of-bounds", cudaErrorIllegalAddress,
                  out_of_bounds(uintptr_t(margin), variable) + "some thread of this block wrote " + where +
                      "; the sanitizer finds the thread and line",
                  0);
      abandon();
    }
  }
}

}  // namespace

void* static_shared(const char* name, size_t bytes, Shape shape) {
  return add_shared(device_only("shared memory"), name, bytes, shape);
}

void* dynamic_shared(const char* name, Shape shape) {
  SharedVariable& variable = device_only("shared memory").shared[0];
  variable.name = name;
  variable.shape = shape;
  return variable.start;
}

}  // namespace vfemu
