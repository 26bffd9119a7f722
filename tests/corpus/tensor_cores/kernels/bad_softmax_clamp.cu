// Gives the shuffle the width of the warp where it wants the last lane, and 32 counts as 0.
#define LAST_LANE 32
#include "softmax_ptx.cu"
