// Under `vfunc debug`: the two functions at which gdb stops. `measure/debugger.py` sets VFUNC_DEBUG.
extern "C" {
int vfemu_user_frame;  // how many frames above `vfemu_found` the user's code is
__attribute__((noinline)) void vfemu_found() { asm volatile("" ::: "memory"); }
__attribute__((noinline)) void vfemu_thread_starts() { asm volatile(""); }
}

namespace vfemu {
namespace {

// VFUNC_DEBUG is `any`, or the six coordinates of a block and a thread.
struct Debugging {
  const char* setting = getenv("VFUNC_DEBUG");
  uint3 block{}, thread{};
  bool has_choice = setting && sscanf(setting, "%u,%u,%u,%u,%u,%u", &block.x, &block.y, &block.z, &thread.x,
                                      &thread.y, &thread.z) == 6;
  std::set<std::string> shown;  // the places at which it has stopped
  std::set<uintptr_t> codes;    // and the instructions

  bool is_chosen(uint3 of_block, uint3 of_thread) const {
    return has_choice && !memcmp(&of_block, &block, sizeof block) &&
           !memcmp(&of_thread, &thread, sizeof thread);
  }
};

bool debugging() { return the<Debugging>().setting; }

// Stops once at each place, if the user's code is on this stack. `where` names the thread, if it is a
// kernel's.
__attribute__((cold, noinline)) void stop_at_finding(const char* kind, const std::string& message,
                                                     const Place& place, const std::string& where) {
  vfemu_user_frame = 0;  // `own_frames` stands in for `vfemu_found`: this function calls both
  if (!place_of(own_frames(), &vfemu_user_frame).line) return;
  if (!the<Debugging>().shown.insert(kind + spell(place)).second) return;
  fprintf(stderr, "\nStopped at a finding%s:\n%s: %s\n", where.c_str(), spell(place).c_str(),
          message.c_str());
  vfemu_found();
  asm volatile("");  // so that the call is no jump, which would take this frame away
}

void report_host_mistake(const char* kind, const std::string& message, const Place& place) {
  if (debugging() && !the<Debugging>().has_choice) stop_at_finding(kind, message, place, "");
  report_finding(kind, message, place, "", "");
}

std::string in_thread(const char* kernel, uint3 block, uint3 thread) {
  return format(" in kernel %s, block (%s), thread (%s)", kernel, spell(block, ",").c_str(),
                spell(thread, ",").c_str());
}

}  // namespace
}  // namespace vfemu
