// Where the scheduler calls the counter. Only the runtime for `vfunc profile` has one: see `counter/`.
namespace vfemu {
namespace {
namespace counter {

#ifdef VFEMU_COUNTER
void set_range(bool inside);    // from cudaProfilerStart and cudaProfilerStop
bool begin_launch(Launch&);     // returns false if the launch is to be left out
uint64_t next_block(Worker&);   // beyond the grid if there is none
void note_wait(Worker&);        // the running thread waits for others
bool catch_up(Worker&);         // no thread is ready; returns whether it has made some so
void end_block(Worker&);
void end_launch(Launch&);
#else
void set_range(bool) {}
bool begin_launch(Launch&) { return true; }
uint64_t next_block(Worker& w) { return w.launch.next_block++; }
void note_wait(Worker&) {}
bool catch_up(Worker&) { return false; }
void end_block(Worker&) {}
void end_launch(Launch&) {}
#endif

}  // namespace counter

#ifdef VFEMU_COUNTER
constexpr bool CAN_COUNT = true;
#else
constexpr bool CAN_COUNT = false;
#endif

}  // namespace
}  // namespace vfemu
