// For the sanitizer: mistakes of host code that a GPU answers with an error code, or with garbage.
namespace vfemu {
namespace {

// Unlike a fault, this leaves the context usable, as it is on a GPU.
__attribute__((cold)) void report_call(const char* kind, const std::string& message, const Place& place) {
  if (the<std::set<std::string>>().insert(spell(place)).second) report_host_mistake(kind, message, place);
}

// Failed calls. A program that fetches the error with cudaGetLastError has handled them, or tests them.
struct Failures {
  struct Call { std::string message; Place place; };
  std::vector<Call> unfetched;
  bool has_new_refusal = false;
};

void report_failures() {
  std::lock_guard lock(api_mutex);
  for (auto& call : std::exchange(the<Failures>().unfetched, {}))
    report_call("failed-call", call.message, call.place);
}

void add_failure(const Failures::Call& call) {
  [[maybe_unused]] static int at_exit = atexit(report_failures);
  if (the<Failures>().unfetched.size() < MAX_FINDINGS) the<Failures>().unfetched.push_back(call);
}

void note_error_fetched() {
  std::lock_guard lock(api_mutex);
  the<Failures>().has_new_refusal = false;
  for (auto& call : std::exchange(the<Failures>().unfetched, {}))
    report_note(
        format("it fetches an error from %s, where %s", spell(call.place).c_str(), call.message.c_str()));
}

// For arguments that are wrong on any GPU. Unlike other failures, these count even if the result is used.
__attribute__((cold)) cudaError_t refuse_call(const char* call, const std::string& why) {
  if (!sanitizing) return cudaErrorInvalidValue;
  add_failure({format("%s failed: %s", call, why.c_str()), place_of(own_frames())});
  // In a library it is the harness that fetches errors. A debugger must stop while the call is on the stack.
  if (*segment_of(Access::origin()).module || debugging()) report_failures();
  the<Failures>().has_new_refusal = true;
  return cudaErrorInvalidValue;
}

// Host memory that a copy filled partly with unwritten bytes. That is harmless until the program reads those.
// A fixed array, because any host thread reads it without the lock.
struct PartlyWritten {
  struct Copy { uintptr_t start; size_t size; Place* place; } copies[16];
  std::atomic<size_t> count;
} partly_written;

__attribute__((cold)) void note_copy_to_host(void* to, size_t bytes, bool all_unwritten) {
  if (all_unwritten)
    return report_call("uninitialized",
                       format("this copies %zu bytes to the host that no kernel or copy has written", bytes),
                       place_of(own_frames()));
  auto& [copies, count] = partly_written;
  auto is_known = [to](auto& copy) { return copy.start == uintptr_t(to); };
  if (count == std::size(copies) || std::any_of(copies, copies + count, is_known)) return;
  copies[count] = {uintptr_t(to), bytes, new Place(place_of(own_frames()))};
  ++count;
}

[[maybe_unused]] void check_host_read(uintptr_t address, size_t size, uintptr_t code) {
  for (size_t i = 0; i < partly_written.count; ++i) {
    auto& copy = partly_written.copies[i];
    size_t offset = (address & -4) - copy.start, bytes = round_up(size, 4);
    if (offset >= copy.size || bytes > copy.size - offset || !is_poison(address & -4, bytes)) continue;
    std::lock_guard lock(api_mutex);
    copy.size = 0;
    report_call("uninitialized",
                format("this copies memory to the host that no kernel or copy has written, and %s reads it "
                       "(at offset %zu)", spell(place_of({code})).c_str(), address - copy.start),
                *copy.place);
  }
}

// An object with virtual functions points to its class's table, of which a GPU has its own copy. Here there
// is only one, so a table counts as the host's until a kernel has constructed an object that points to it.
struct Tables {
  std::set<uintptr_t> from_host, from_kernels;
};

// In the Itanium ABI a table follows a pointer to its class's `type_info`, which is itself such an object.
bool is_virtual_table(uintptr_t word) {
  struct Plain { virtual ~Plain() = default; };
  struct Other { virtual ~Other() = default; };
  struct Derived : Plain {};
  struct Multiple : Plain, Other {};
  auto read = [](uintptr_t at) {
    return at % 8 || !segment_of(at).module ? 0 : *reinterpret_cast<uintptr_t*>(at);
  };
  uintptr_t kind = read(read(word - sizeof word));
  for (const std::type_info* info : {&typeid(Plain), &typeid(Derived), &typeid(Multiple)})
    if (kind == read(reinterpret_cast<uintptr_t>(info))) return true;
  return false;
}

void note_host_words(const char* start, size_t bytes) {
  for (uintptr_t at = 0, word; at + sizeof word <= bytes; at += sizeof word) {
    memcpy(&word, start + at, sizeof word);
    bool is_near = word - Access::origin() + (1 << 28) < 1 << 29;  // spares most words the search
    if (is_near && !the<Tables>().from_host.count(word) && is_virtual_table(word))
      the<Tables>().from_host.insert(word);
  }
}

// In a kernel, or on the host in memory that kernels can read.
void note_construction(void* object, void* table) {
  std::unique_lock lock(api_mutex, std::defer_lock);  // during a launch its caller holds this
  if (!worker) lock.lock();
  if (worker) the<Tables>().from_kernels.insert(uintptr_t(table));
  else if (the<Heap>().find(object)) the<Tables>().from_host.insert(uintptr_t(table));
}

// Follows a copy of one row: what is unwritten stays so in device memory, and is noted on the host.
void note_copy(char* to, const char* from, size_t bytes, size_t& unwritten) {
  const Allocation *target = the<Heap>().find(to), *source = the<Heap>().find(from);
  if (target && !source) note_host_words(from, bytes);
  for (size_t done = 0, run; done < bytes; done += run) {
    size_t offset = source ? uintptr_t(from) - source->start + done : 0;
    bool is_written = !source || source->written.has(offset);
    run = source ? source->written.run(offset, bytes - done, is_written) : bytes;
    // The poison must be there too, since a library function may have written without a check.
    is_written = is_written || !is_poison(uintptr_t(from) + done, run);
    if (target) target->written.set(uintptr_t(to) - target->start + done, run, is_written);
    if (!is_written && (!target || target->host_may_use())) unwritten += run;
  }
}

}  // namespace

void note_dropped(cudaError_t error, const Dropped& dropped) {
  if (worker) return;  // in a function for both the host and the device
  std::lock_guard lock(api_mutex);
  if (sticky_error || strstr(dropped.call, "LastError")) return;
  if (std::exchange(the<Failures>().has_new_refusal, false) && error == cudaErrorInvalidValue)
    return report_failures();
  add_failure({format("%s failed with %s (%s), and its result is dropped", dropped.call,
                      cudaGetErrorName(error), cudaGetErrorString(error)),
               {dropped.site.file, dropped.site.line}});
}

}  // namespace vfemu
