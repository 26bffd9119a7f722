// Maps an address in this process to its module, and to a line of the user's source.
namespace vfemu {
namespace {

__attribute__((format(printf, 1, 0))) std::string vformat(const char* pattern, va_list arguments) {
  char* text = nullptr;
  int length = vasprintf(&text, pattern, arguments);
  if (length < 0) return "";
  std::string result(text, length);
  free(text);
  return result;
}

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string result = vformat(pattern, arguments);
  va_end(arguments);
  return result;
}

struct Segment {
  uintptr_t address;
  const char* module = nullptr;  // null if the address is not in a program or library; "" for the program
  uintptr_t base = 0;
  bool writable = false;
};

Segment segment_of(uintptr_t address) {
  Segment segment{address};
  auto visit = [](dl_phdr_info* module, size_t, void* data) {
    Segment& found = *static_cast<Segment*>(data);
    for (int i = 0; i < module->dlpi_phnum; ++i) {
      const auto& header = module->dlpi_phdr[i];
      if (header.p_type != PT_LOAD || found.address - module->dlpi_addr - header.p_vaddr >= header.p_memsz)
        continue;
      found = {found.address, module->dlpi_name, module->dlpi_addr, (header.p_flags & PF_W) != 0};
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &segment);
  return segment;
}

std::string output_of(std::vector<const char*> argv) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], 1);
  posix_spawn_file_actions_addopen(&actions, 2, "/dev/null", O_WRONLY, 0);
  argv.push_back(nullptr);
  pid_t child;
  bool started = !posix_spawnp(&child, argv[0], &actions, nullptr, const_cast<char**>(argv.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  char buffer[4096];
  for (ssize_t n; (n = read(ends[0], buffer, sizeof buffer)) > 0;) output.append(buffer, n);
  close(ends[0]);
  if (started) waitpid(child, nullptr, 0);
  return output;
}

struct Place {
  std::string file;  // empty if unknown
  int line = 0;

  bool is_librarys() const { return file.rfind("/./", 0) == 0; }  // see `mark_system_files`
  bool is_users() const {
    auto in = [&](const char* folder) { return file.find(folder) != file.npos; };
    return line && !is_librarys() && !in("emulator/include/") && !in("/usr/include/") &&
           !in("/include/c++/");
  }
};

// Asks about instructions of the module that holds the first of them. addr2line comes with the linker.
std::string addr2line(const char* options, const std::vector<uintptr_t>& codes) {
  Segment segment = codes.empty() ? Segment{} : segment_of(codes[0]);
  if (!segment.module) return "";
  std::vector<std::string> words = {*segment.module ? segment.module : format("/proc/%d/exe", getpid())};
  for (uintptr_t code : codes) words.push_back(format("%#zx", code - segment.base));
  std::vector<const char*> argv = {"addr2line", options, "-e"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  return output_of(argv);
}

// For each instruction, its own place and then those of the calls that it was inlined into.
std::vector<std::vector<Place>> frames_of(const std::vector<uintptr_t>& codes) {
  std::vector<std::vector<Place>> frames;
  std::string lines = addr2line("-ai", codes);
  for (size_t start = 0, end; (end = lines.find('\n', start)) != lines.npos; start = end + 1) {
    size_t colon = lines.rfind(':', end);
    if (colon == lines.npos || colon < start || frames.empty()) {  // the line repeats an address
      frames.emplace_back();
      continue;
    }
    Place place{lines.substr(start, colon - start), atoi(&lines[colon + 1])};
    while (place.file.rfind("./", 0) == 0) place.file.erase(0, 2);
    frames.back().push_back(place);
  }
  frames.resize(codes.size());
  return frames;
}

// The innermost frame that is neither the emulator's nor the system's. `stack` has the innermost call first.
// `depth` gets the number of frames below that one.
Place place_of(const std::vector<uintptr_t>& stack, int* depth = nullptr) {
  for (const std::vector<Place>& frames : frames_of(stack))
    for (const Place& place : frames) {
      if (place.is_users()) return place;
      if (depth) ++*depth;
    }
  return {};
}

// Whether the instruction is a library's, or was inlined into one.
[[maybe_unused]] bool is_in_library(uintptr_t code) {
  auto [known, is_new] = the<std::map<uintptr_t, bool>>().try_emplace(code);
  if (is_new) {
    std::vector<Place> frames = frames_of({code})[0];
    known->second =
        std::any_of(frames.begin(), frames.end(), [](auto& place) { return place.is_librarys(); });
  }
  return known->second;
}

// The calls on this thread's stack that are in the user's program or library, innermost first.
__attribute__((noinline)) std::vector<uintptr_t> own_frames() {
  std::vector<uintptr_t> frames;
  auto visit = [](_Unwind_Context* frame, void* data) {
    int is_exact;  // only for the instruction that a signal interrupted
    uintptr_t code = _Unwind_GetIPInfo(frame, &is_exact);
    auto& found = *static_cast<std::vector<uintptr_t>*>(data);
    found.push_back(code - !is_exact);
    return found.size() < 40 ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(visit, &frames);
  uintptr_t own = segment_of(reinterpret_cast<uintptr_t>(&own_frames)).base;
  auto is_foreign = [own](uintptr_t code) {
    Segment segment = segment_of(code);
    return !segment.module || segment.base != own;
  };
  frames.erase(std::remove_if(frames.begin(), frames.end(), is_foreign), frames.end());
  return frames;
}

}  // namespace
}  // namespace vfemu
