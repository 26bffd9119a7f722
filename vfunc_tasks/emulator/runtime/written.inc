// For the sanitizer: which bytes of an allocation have been written, a bit for each.
namespace vfemu {
namespace {

struct Written {
  unsigned char* bits = nullptr;  // null if the allocation is not tracked, and then all counts as written

  bool has(size_t offset) const { return !bits || bits[offset / 8] >> offset % 8 & 1; }
  void set(size_t offset, size_t bytes, bool value = true) const {
    for (size_t end = offset + bytes; bits && offset < end;) {
      size_t whole = offset % 8 ? 0 : (end - offset) / 8, some = std::min(8 - offset % 8, end - offset);
      unsigned char mask = ((1 << some) - 1) << offset % 8, &at = bits[offset / 8];
      if (whole) memset(&at, value ? 0xff : 0, whole);
      else at = value ? at | mask : at & ~mask;
      offset += whole ? 8 * whole : some;
    }
  }
  // How many bytes from `offset` on, up to `bytes`, are in the state `value`.
  size_t run(size_t offset, size_t bytes, bool value) const {
    if (!bits) return value ? bytes : 0;
    size_t at = offset, end = offset + bytes;
    while (at < end && has(at) == value) at += at % 8 || bits[at / 8] != (value ? 0xff : 0) ? 1 : 8;
    return std::min(at, end) - offset;
  }
};

}  // namespace
}  // namespace vfemu
