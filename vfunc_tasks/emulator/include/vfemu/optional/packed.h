// Arithmetic on each of the two halves or four bytes of a word, such as `__vaddss4`.
#pragma once
#include "../ptx/integers.h"

// `result` is an expression of the parts `a` and `b`, which are signed if `Integer` is.
#define VFEMU_PARTS(name, count, Integer, mode, result, second, ...)                                 \
  inline unsigned name##count(unsigned x, ##__VA_ARGS__) {                                           \
    auto operation = [](long a, long b) { return result; };                                          \
    return vfemu::ptx::each_part<Integer, count>(vfemu::ptx::Parts::mode, operation, (Integer)x,     \
                                                 (Integer)second, 0);                                \
  }
#define VFEMU_BYTES(name, ...) VFEMU_PARTS(name, 4, __VA_ARGS__, y, unsigned y)
#define VFEMU_PACKED(name, ...) \
  VFEMU_PARTS(name, 2, __VA_ARGS__, y, unsigned y) VFEMU_BYTES(name, __VA_ARGS__)
#define VFEMU_ONE_PACKED(name, ...) VFEMU_PARTS(name, 2, __VA_ARGS__, 0) VFEMU_PARTS(name, 4, __VA_ARGS__, 0)
#define VFEMU_TESTS_PACKED(as_mask, as_number, Integer, test) \
  VFEMU_PACKED(as_mask, Integer, wrap, -(test)) VFEMU_PACKED(as_number, Integer, wrap, test)

VFEMU_ONE_PACKED(__vabs, int, wrap, labs(a)) VFEMU_ONE_PACKED(__vabsss, int, sat, labs(a))
VFEMU_ONE_PACKED(__vneg, int, wrap, -a) VFEMU_ONE_PACKED(__vnegss, int, sat, -a)
VFEMU_PACKED(__vadd, int, wrap, a + b) VFEMU_PACKED(__vsub, int, wrap, a - b)
VFEMU_PACKED(__vaddss, int, sat, a + b) VFEMU_PACKED(__vaddus, unsigned, sat, a + b)
VFEMU_PACKED(__vsubss, int, sat, a - b) VFEMU_PACKED(__vsubus, unsigned, sat, a - b)
VFEMU_PACKED(__vabsdiffs, int, wrap, labs(a - b)) VFEMU_PACKED(__vabsdiffu, unsigned, wrap, labs(a - b))
VFEMU_PACKED(__vsads, int, add, labs(a - b)) VFEMU_PACKED(__vsadu, unsigned, add, labs(a - b))
// bits.h has these for halves.
VFEMU_BYTES(__vmaxs, int, wrap, a > b ? a : b) VFEMU_BYTES(__vmaxu, unsigned, wrap, a > b ? a : b)
VFEMU_BYTES(__vmins, int, wrap, a < b ? a : b) VFEMU_BYTES(__vminu, unsigned, wrap, a < b ? a : b)

VFEMU_PACKED(__vavgs, int, wrap, (a + b + (a + b >= 0)) >> 1)  // a tie goes away from zero
VFEMU_PACKED(__vavgu, unsigned, wrap, (a + b + 1) >> 1) VFEMU_PACKED(__vhaddu, unsigned, wrap, (a + b) >> 1)
VFEMU_TESTS_PACKED(__vcmpeq, __vseteq, int, a == b) VFEMU_TESTS_PACKED(__vcmpne, __vsetne, int, a != b)
VFEMU_TESTS_PACKED(__vcmplts, __vsetlts, int, a < b) VFEMU_TESTS_PACKED(__vcmpltu, __vsetltu, unsigned, a < b)
VFEMU_TESTS_PACKED(__vcmpgts, __vsetgts, int, a > b) VFEMU_TESTS_PACKED(__vcmpgtu, __vsetgtu, unsigned, a > b)
VFEMU_TESTS_PACKED(__vcmples, __vsetles, int, a <= b)
VFEMU_TESTS_PACKED(__vcmpleu, __vsetleu, unsigned, a <= b)
VFEMU_TESTS_PACKED(__vcmpges, __vsetges, int, a >= b)
VFEMU_TESTS_PACKED(__vcmpgeu, __vsetgeu, unsigned, a >= b)
#undef VFEMU_TESTS_PACKED
#undef VFEMU_ONE_PACKED
#undef VFEMU_PACKED
#undef VFEMU_BYTES
#undef VFEMU_PARTS
