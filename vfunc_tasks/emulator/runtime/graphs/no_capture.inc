// What streams need of `capture.inc`, for a program that cannot begin a capture.
namespace vfemu {
namespace {
namespace capture {

bool is_active(cudaStream_t) { return false; }
cudaError_t check_work(cudaStream_t) { return cudaSuccess; }
cudaError_t check_wait(cudaStream_t) { return cudaSuccess; }
cudaError_t check_wait(cudaEvent_t) { return cudaSuccess; }
cudaError_t check_wait_for_device() { return cudaSuccess; }
cudaError_t check_unsafe_call() { return cudaSuccess; }
cudaError_t add(cudaStream_t, Work) { return cudaErrorIllegalState; }
cudaError_t allocate(cudaStream_t, void**, size_t) { return cudaErrorIllegalState; }
cudaError_t free(cudaStream_t, void*) { return cudaErrorIllegalState; }
void mark(cudaEvent_t, cudaStream_t) {}
cudaError_t wait(cudaStream_t, cudaEvent_t) { return cudaSuccess; }
void forget(cudaStream_t) {}
void forget(cudaEvent_t) {}

}  // namespace capture
}  // namespace

bool is_captured(cudaStream_t) { return false; }

}  // namespace vfemu
