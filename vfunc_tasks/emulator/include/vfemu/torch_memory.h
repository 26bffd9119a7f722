// An emulated extension's tensors are in the host's memory, so its kernels may use that.
#pragma once
namespace vfemu {
bool open_host_memory();
static const bool host_memory_is_open = open_host_memory();
}  // namespace vfemu
