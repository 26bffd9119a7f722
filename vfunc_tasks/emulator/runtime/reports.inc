// Error state, and what is written to stderr and to the file named by VFUNC_TRACE.
namespace vfemu {

cudaError_t& last_error();  // of this host thread, or of this thread of a kernel

namespace {

constexpr int MAX_FINDINGS = 20;  // in a process
constexpr int MAX_ERRORS = 100;

bool sanitizing;  // set when code built with --sanitize is loaded

// Held by every API call, and for the whole of a launch. Host callbacks may re-enter.
std::recursive_mutex api_mutex;
// A fault in a kernel ruins the context: every later call returns it, until cudaDeviceReset.
std::atomic<cudaError_t> sticky_error{cudaSuccess};

// A kernel may call some API functions too. The host thread that launched it then holds the lock.
struct ApiLock {
  const bool is_held = !in_kernel();
  ApiLock() {
    if (!is_held) return;
    api_mutex.lock();
    if (!Asynchronous::depth) unfinished.count = 0;
  }
  ~ApiLock() {
    if (is_held) api_mutex.unlock();
  }
};

driver::State driver_state;
__thread void* thread_context;
__thread bool needs_no_context;

// The runtime uses the thread's context, or else the primary one.
void take_context() {
  driver::State& state = driver_state;
  if (!thread_context && state.context && state.context != state.primary()) needs_gpu("a second context");
  if (!state.context) state.context = state.primary();
  state.is_started = true, thread_context = state.context;
  state.is_held_by_runtime = state.context == state.primary();
}

// Wraps the body of every API function that needs a working context.
template <class Body> cudaError_t api(Body body) {
  ApiLock lock;
  if (lock.is_held && !needs_no_context) take_context();
  cudaError_t error = sticky_error ? sticky_error.load() : body();
  if (error) last_error() = error;
  return error;
}

std::string json(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char c : text) {
    if (c < ' ' || c == '"' || c == '\\') quoted += format("\\u%04x", c);
    else quoted += c;
  }
  return quoted + '"';
}

void trace(const std::string& record, const char* variable = "VFUNC_TRACE") {
  const char* path = getenv(variable);
  if (!path || !*path) return;
  FILE* file = fopen(path, "ae");
  if (!file) return perror(path);
  fprintf(file, "%s\n", record.c_str());
  fclose(file);
}

// Something to know that is no failure.
void report_note(const std::string& message) {
  trace(format(R"({"type":"note","message":%s})", json(message).c_str()));
}

void report_error(const char* kernel, cudaError_t error, const std::string& why,
                  const std::string& more = "") {
  static int count;
  if (++count > MAX_ERRORS) return;
  const char* name = cudaGetErrorName(error);
  if (!why.empty()) fprintf(stderr, "error: launch of %s failed with %s: %s\n", kernel, name, why.c_str());
  trace(format(R"({"type":"error","api":"cudaLaunchKernel","name":"%s","kernel":%s,"message":%s%s})", name,
               json(kernel).c_str(), json(why.empty() ? cudaGetErrorString(error) : why).c_str(),
               more.c_str()));
}

struct Finding {
  const char* kind;
  cudaError_t error;
  std::string message;
  uintptr_t code;  // the instruction's address; if it is 0, `site` gives the place
  Site site;
  uint3 block, thread;
  uint64_t rank;  // of the thread in the grid
  const char* tool = nullptr;
  const char* topic = nullptr;  // tells findings of one kind on one line apart; else the first word does
  // The second access of a race. Its place goes between `message` and `about_other`.
  uintptr_t other_code = 0;
  std::string about_other = {};
  std::vector<uintptr_t> calls = {};  // the thread's stack, for when the place is inside a library
};

std::string spell(uint3 v, const char* comma) { return format("%u%s%u%s%u", v.x, comma, v.y, comma, v.z); }
std::string spell(const Place& place) {
  return place.line ? format("%s:%d", place.file.c_str(), place.line) : "";
}

Place place_of_finding(const Finding& f) {
  Place place = f.code ? place_of({f.code}) : Place{f.site.file, f.site.line};
  if (f.code ? place.line : !place.is_librarys()) return place;
  place = place_of(f.calls);
  return place.line ? place : place_of(own_frames());  // it is a library's kernel: the call that launched it
}
std::string whole_message(const Finding& f, const std::string& other_place) {
  return f.message + (other_place.empty() ? "" : " at " + other_place) + f.about_other;
}
std::string other_place_of(const Finding& f) { return f.other_code ? spell(place_of({f.other_code})) : ""; }

// Returns false once the process has reported enough.
bool report_finding(const char* kind, const std::string& message, const Place& place,
                    const std::string& lines, const std::string& fields) {
  static int count;
  if (count >= MAX_FINDINGS) return false;
  ++count;
  fprintf(stderr, "%s%s%s: %s\n%s", spell(place).c_str(), place.line ? ": " : "", kind, message.c_str(),
          lines.c_str());
  trace(format(R"({"type":"finding","kind":"%s","message":%s,"file":%s,"line":%d%s})", kind,
               json(message).c_str(), json(place.file).c_str(), place.line, fields.c_str()));
  return true;
}

void report_findings(const char* kernel, const std::vector<Finding>& findings) {
  // If there is a race, skip uninitialized reads: the race probably caused them.
  bool has_race = std::any_of(findings.begin(), findings.end(), [](auto& f) { return f.other_code != 0; });
  // Likewise, an overflow beside another mistake probably comes from the poison that this one read.
  auto is_overflow = [](const Finding& f) { return !strcmp(f.kind, "overflow"); };
  bool only_overflows = std::all_of(findings.begin(), findings.end(), is_overflow);
  std::set<std::string> seen;  // an unrolled loop has many instructions for one mistake
  for (const Finding& f : findings) {
    if ((has_race && !strcmp(f.kind, "uninitialized")) || (is_overflow(f) && !only_overflows)) continue;
    Place place = place_of_finding(f);
    std::string here = spell(place), other = other_place_of(f);
    std::string key = f.kind + (f.topic ? f.topic : f.message.substr(0, f.message.find(' ')));
    if (!seen.insert(key + std::min(here, other) + std::max(here, other)).second) continue;
    std::string block = spell(f.block, ","), thread = spell(f.thread, ",");
    if (!report_finding(
            f.kind, whole_message(f, other), place,
            format("  in kernel %s, block (%s), thread (%s)\n", kernel, block.c_str(), thread.c_str()),
            format(R"(,"kernel":%s,"block":[%s],"thread":[%s])", json(kernel).c_str(), block.c_str(),
                   thread.c_str()) + (f.tool ? format(R"(,"tool":"%s")", f.tool) : "")))
      return;
  }
}

void report_host_mistake(const char* kind, const std::string& message, const Place& place);

// Reports that host code used device memory. `stack` holds instructions, innermost call first.
void report_host_finding(const std::string& message, const std::vector<uintptr_t>& stack) {
  cudaError_t none = cudaSuccess;  // report only the first fault
  if (!sticky_error.compare_exchange_strong(none, cudaErrorIllegalAddress)) return;
  report_host_mistake("host-access", message, place_of(stack));
}

}  // namespace
}  // namespace vfemu
