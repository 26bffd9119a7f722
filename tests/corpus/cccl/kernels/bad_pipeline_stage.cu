// consumer_wait is for the oldest stage of a pipeline, and this reads the newest.
#define STAGE_TO_READ ((tile + 1) % 2)
#include "pipelined.cu"
