// A shuffle from a lane that does not take part gives an undefined value. Right kernels do that and drop the
// value, so it is a mistake only if the value is used.
namespace vfemu {
namespace {

// A maximum would drop the poison's NaN, so the other orders of threads get a huge number of either sign.
uint64_t undefined_value(Order order) {
  return order == Order::forward ? 0x7a5b7a5b7a5b7a5b : order == Order::reverse ? 0xfa5bfa5bfa5bfa5b : POISON;
}

// Whether it is that value, or in floating point the sum of several.
template <class Float> bool is_undefined(uintptr_t address, const Worker& w) {
  uint64_t bits = undefined_value(w.launch.order);
  if (!memcmp(reinterpret_cast<void*>(address), &bits, sizeof(Float))) return true;
  Float stored, one;
  memcpy(&stored, reinterpret_cast<void*>(address), sizeof stored);
  memcpy(&one, &bits, sizeof one);
  Float times = stored / one;
  return w.absent->is_float && times >= 1 && times <= 1024 && std::abs(times - int(times + 0.5f)) < 1e-4f;
}

// A write is checked before it happens, so its value is looked at afterwards.
__attribute__((cold)) void judge_last_store(Worker& w) {
  auto [address, size, code] = std::exchange(w.last_store, {});
  bool used = size == 8 && is_undefined<double>(address, w);
  for (size_t at = 0; at + 4 <= size; at += 4) used |= is_undefined<float>(address + at, w);
  if (!used || !is_first_report(w, code, 1)) return;
  Finding finding = w.absent->finding;
  finding.message += ", and " + spell(place_of({code})) + " stores that undefined value";
  add_finding(finding);
}

}  // namespace

u64 from_absent_lane(unsigned source, bool is_float, Site site) {
  Worker& w = *worker;
  if (sanitizing && (!w.absent || w.absent->finding.site.line != site.line)) {
    bool exists = w.current->rank / 32 * 32 + source < w.fibers.size();
    std::string what = format("from lane %u, which %s", source,
                              exists ? "has exited or is not in the mask" : "does not exist in its warp");
    w.absent = {finding_in(*w.current, "shuffle", cudaErrorLaunchFailure, "this shuffles " + what, 0, site),
                is_float};
    if (w.launch.absent_lines.insert(site.line).second)
      w.launch.notes.push_back(
          format("it shuffles at %s:%d %s; that value is undefined, and must not be used", site.file,
                 site.line, what.c_str()));
  }
  return undefined_value(w.launch.order);
}

}  // namespace vfemu
