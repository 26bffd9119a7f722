// The functions that an instrumented build calls before each access. They have ThreadSanitizer's names,
// because only that instrumentation shows every write, and tells volatile from plain. There is no libtsan.
#define VFEMU_CHECK(use, address, size) vfemu::check(vfemu::Use::use, address, size, VFEMU_CALLER)
#define VFEMU_HOOK(use, size)                                                           \
  void __tsan_##use##size(void* address) { VFEMU_CHECK(use, address, size); }           \
  void __tsan_unaligned_##use##size(void* address) { VFEMU_CHECK(use, address, size); }
#define VFEMU_HOOKS(use) \
  VFEMU_HOOK(use, 1) VFEMU_HOOK(use, 2) VFEMU_HOOK(use, 4) VFEMU_HOOK(use, 8) VFEMU_HOOK(use, 16)

// The compiler replaces atomic operations, those of host code too, so these also have to perform them.
#define VFEMU_FETCH(bits, op)                                                 \
  uint##bits##_t __tsan_atomic##bits##_fetch_##op(uint##bits##_t* p, uint##bits##_t v, int) { \
    return VFEMU_CHECK(update, p, sizeof v), __atomic_fetch_##op(p, v, __ATOMIC_SEQ_CST);     \
  }
#define VFEMU_COMPARE(bits, T, name, Result, Expected, expected, result)                             \
  Result __tsan_atomic##bits##_compare_exchange_##name(T* p, Expected old, T v, int, int) {          \
    vfemu::check_update(p, sizeof v, T(*(expected) + 1) == v, VFEMU_CALLER);                         \
    [[maybe_unused]] bool done = __atomic_compare_exchange_n(p, expected, v, false, __ATOMIC_SEQ_CST, \
                                                             __ATOMIC_SEQ_CST);                      \
    return result;                                                                                   \
  }
#define VFEMU_ATOMICS(bits, T)                                                                \
  T __tsan_atomic##bits##_load(const T* p, int) {                                             \
    return VFEMU_CHECK(volatile_read, p, sizeof(T)), __atomic_load_n(p, __ATOMIC_SEQ_CST);    \
  }                                                                                           \
  void __tsan_atomic##bits##_store(T* p, T v, int) {                                          \
    VFEMU_CHECK(volatile_write, p, sizeof v), __atomic_store_n(p, v, __ATOMIC_SEQ_CST);       \
  }                                                                                           \
  T __tsan_atomic##bits##_exchange(T* p, T v, int) {                                          \
    return VFEMU_CHECK(exchange, p, sizeof v), __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST);   \
  }                                                                                           \
  VFEMU_FETCH(bits, add) VFEMU_FETCH(bits, sub) VFEMU_FETCH(bits, and)                        \
  VFEMU_FETCH(bits, or) VFEMU_FETCH(bits, xor) VFEMU_FETCH(bits, nand)                        \
  VFEMU_COMPARE(bits, T, strong, int, T*, old, done) VFEMU_COMPARE(bits, T, weak, int, T*, old, done) \
  VFEMU_COMPARE(bits, T, val, T, T, &old, old)

extern "C" {
void __tsan_init() { vfemu::sanitizing = !vfemu::CAN_COUNT; }

VFEMU_HOOKS(read) VFEMU_HOOKS(write) VFEMU_HOOKS(volatile_read) VFEMU_HOOKS(volatile_write)
void __tsan_read_range(void* address, size_t size) {
  vfemu::check_copy(nullptr, address, size, VFEMU_CALLER);
}
void __tsan_write_range(void* address, size_t size) {
  vfemu::check_copy(address, nullptr, size, VFEMU_CALLER);
}
void __tsan_vptr_read(void* address) { VFEMU_CHECK(read, address, sizeof address); }
void __tsan_vptr_update(void* address, void* table) {
  VFEMU_CHECK(write, address, sizeof address);
  if (vfemu::sanitizing) vfemu::note_construction(address, table);
}

void* __tsan_memcpy(void* to, const void* from, size_t size) {
  return vfemu::check_copy(to, from, size, VFEMU_CALLER), memcpy(to, from, size);
}
void* __tsan_memmove(void* to, const void* from, size_t size) {
  return vfemu::check_copy(to, from, size, VFEMU_CALLER), memmove(to, from, size);
}
void* __tsan_memset(void* to, int byte, size_t size) {
  return vfemu::check_copy(to, nullptr, size, VFEMU_CALLER), memset(to, byte, size);
}

VFEMU_ATOMICS(8, uint8_t) VFEMU_ATOMICS(16, uint16_t) VFEMU_ATOMICS(32, uint32_t) VFEMU_ATOMICS(64, uint64_t)
void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_atomic_signal_fence(int) {}
}
