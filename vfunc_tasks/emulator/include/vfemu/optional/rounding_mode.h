// The processor's mode of rounding, for the intrinsics and the PTX instructions that name one.
#pragma once
#include <fenv.h>

namespace vfemu {

// Sets the mode of rounding, and returns the one before.
inline int round_by(int mode) {
#ifdef __x86_64__  // `fesetround` also sets the mode of the x87 unit, which is slow
  const unsigned status = __builtin_ia32_stmxcsr(), bits = FE_TOWARDZERO << 3;
  __builtin_ia32_ldmxcsr((status & ~bits) | mode << 3);
  return (status & bits) >> 3;
#else
  const int before = fegetround();
  return fesetround(mode), before;
#endif
}

}  // namespace vfemu
