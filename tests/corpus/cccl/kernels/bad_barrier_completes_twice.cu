// A barrier's completion step runs in every phase, so a second wait carries each tile's sum twice.
#define WAIT_FOR_TILE barrier.arrive_and_wait()
#include "pipelined.cu"
