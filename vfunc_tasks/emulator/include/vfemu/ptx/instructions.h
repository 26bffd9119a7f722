// All that a translated asm statement may call, except for tensor cores. See `emulator/ptx/`.
#pragma once
#include "copies.h"
#include "integers.h"
#include "numbers.h"
#include "threads.h"
