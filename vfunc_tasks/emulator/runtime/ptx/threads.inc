// What PTX can ask about the running thread, and its early end.
namespace vfemu::ptx {

unsigned dynamic_shared_bytes() {
  return device_only("%dynamic_smem_size").launch.configuration.shared_bytes;
}
unsigned processors() { return PROCESSORS; }
unsigned processor() { return device_only("%smid").block % PROCESSORS; }

void exit_thread() {
  suspend(device_only("exit"), State::returned);
  __builtin_unreachable();
}

void report_misuse(const char* message, Site site) { barrier_finding(*worker->current, site, message); }

}  // namespace vfemu::ptx
