// Stream capture: what it records, and what it refuses.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "show.cuh"

__constant__ int step;
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
__global__ void add_step(int* number) { *number += step; }

int* number;
int* pinned;
cudaStream_t first, second, unblocked;
cudaEvent_t event, other;
cudaGraph_t graph;

void begin(cudaStream_t stream, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
  MUST(cudaStreamBeginCapture(stream, mode));
  append<<<1, 1, 0, stream>>>(number, 1);
}
int status(cudaStream_t stream) {
  cudaStreamCaptureStatus found;
  MUST(cudaStreamIsCapturing(stream, &found));
  return found;
}
void run_twice() {
  size_t nodes, edges;
  MUST(cudaGraphGetNodes(graph, nullptr, &nodes));
  MUST(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
  cudaGraphExec_t executable = nullptr;
  MUST(cudaGraphInstantiate(&executable, graph));
  MUST(cudaGraphDestroy(graph));
  MUST(cudaMemset(number, 0, 4));
  for (int i = 0; i < 2; ++i) MUST(cudaGraphLaunch(executable, first));
  printf("  %zu nodes and %zu edges give %d\n", nodes, edges, fetch(number));
  MUST(cudaGraphExecDestroy(executable));
}

void nothing_runs_until_the_launch() {
  begin(first);
  VALUE(status(first));
  MUST(cudaMemcpyToSymbolAsync(step, pinned, 4, 0, cudaMemcpyHostToDevice, first));
  add_step<<<1, 1, 0, first>>>(number);
  MUST(cudaMemcpyAsync(pinned + 1, number, 4, cudaMemcpyDeviceToHost, first));
  MUST(cudaLaunchHostFunc(first, [](void*) { printf("  the host sees %d\n", pinned[1]); }, nullptr));
  MUST(cudaStreamEndCapture(first, &graph));
  VALUE(fetch(number));
  pinned[0] = 5;
  run_twice();
}

void events_fork_and_join() {
  begin(first);
  MUST(cudaEventRecord(event, first));
  MUST(cudaStreamWaitEvent(second, event));
  VALUE(status(second));
  append<<<1, 1, 0, second>>>(number, 2);
  MUST(cudaMemsetAsync(number + 1, 0, 4, first));
  MUST(cudaEventRecord(other, second));
  MUST(cudaStreamWaitEvent(first, other));
  append<<<1, 1, 0, first>>>(number, 3);
  MUST(cudaStreamEndCapture(first, &graph));
  VALUE(status(second));
  run_twice();
  float ms;
  SHOW(cudaEventQuery(event));
  SHOW(cudaEventSynchronize(event));
  SHOW(cudaStreamWaitEvent(second, event));
  SHOW(cudaEventElapsedTime(&ms, event, other));
  MUST(cudaEventRecord(event, first));
  SHOW(cudaEventSynchronize(event));
}

void a_capture_allocates() {
  int* scratch;
  begin(cudaStreamPerThread);
  MUST(cudaMallocAsync(&scratch, 4, cudaStreamPerThread));
  MUST(cudaMemcpyAsync(scratch, number, 4, cudaMemcpyDeviceToDevice, cudaStreamPerThread));
  append<<<1, 1, 0, cudaStreamPerThread>>>(scratch, 7);
  MUST(cudaMemcpyAsync(number, scratch, 4, cudaMemcpyDeviceToDevice, cudaStreamPerThread));
  MUST(cudaFreeAsync(scratch, cudaStreamPerThread));
  MUST(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  run_twice();
}

void external_events_become_nodes() {
  float ms;
  MUST(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  MUST(cudaEventRecordWithFlags(event, first, cudaEventRecordExternal));
  append<<<1, 1, 0, first>>>(number, 4);
  MUST(cudaEventRecordWithFlags(other, first, cudaEventRecordExternal));
  MUST(cudaStreamWaitEvent(first, other, cudaEventWaitExternal));
  MUST(cudaStreamEndCapture(first, &graph));
  run_twice();
  SHOW(cudaEventElapsedTime(&ms, event, other));
  SHOW(cudaEventRecordWithFlags(event, first, cudaEventRecordExternal));
  SHOW(cudaStreamWaitEvent(first, other, cudaEventWaitExternal));
}

// Shows the call's error, and then that of the capture's end.
#define DURING(stream, ...)                                                                            \
  {                                                                                                    \
    begin(stream);                                                                                     \
    cudaError_t error = (__VA_ARGS__), end = cudaStreamEndCapture(stream, &graph);                     \
    printf("  %s, %s: %s, %s\n", #stream, #__VA_ARGS__, cudaGetErrorName(error), cudaGetErrorName(end)); \
    (void)cudaGetLastError();                                                                          \
  }
#define LAUNCH(...) (append<<<__VA_ARGS__>>>(number, 1), cudaGetLastError())

void events_of_an_earlier_capture() {
  DURING(first, cudaEventRecord(event, first));
  DURING(first, cudaStreamWaitEvent(first, event, cudaEventWaitExternal));
  DURING(first, cudaStreamWaitEvent(first, event));
  DURING(first, cudaStreamWaitEvent(first, other));
}

void calls_during_a_capture() {
  int host = 0;
  void *memory = nullptr, *owned = zeros<int>(1), *pooled;
  MUST(cudaMallocAsync(&pooled, 4, second));
  MUST(cudaEventRecord(event, second));
  MUST(cudaDeviceSynchronize());
  DURING(first, cudaStreamSynchronize(first));
  DURING(first, cudaStreamQuery(first));
  DURING(first, cudaStreamSynchronize(second));
  DURING(first, cudaStreamQuery(second));
  DURING(first, cudaStreamSynchronize(0));
  DURING(unblocked, cudaStreamSynchronize(0));
  DURING(first, cudaDeviceSynchronize());
  DURING(unblocked, cudaDeviceSynchronize());
  DURING(first, cudaEventSynchronize(event));
  DURING(first, cudaEventQuery(event));
  DURING(first, cudaStreamWaitEvent(first, event));
  DURING(first, (cudaEventRecord(other, first), cudaEventSynchronize(other)));
  DURING(first, (cudaEventRecord(other, first), cudaStreamWaitEvent(0, other)));
  DURING(first, cudaEventRecord(event, 0));
  DURING(first, cudaMalloc(&memory, 4));
  DURING(unblocked, cudaMalloc(&memory, 4));
  DURING(first, cudaMallocHost(&memory, 4));
  DURING(first, cudaMallocManaged(&memory, 4));
  DURING(first, cudaMallocAsync(&memory, 4, second));
  DURING(first, cudaFree(owned));
  DURING(first, cudaFree(nullptr));
  DURING(first, cudaFreeAsync(pooled, first));
  DURING(first, cudaMemcpy(&host, number, 4, cudaMemcpyDeviceToHost));
  DURING(unblocked, cudaMemcpy(&host, number, 4, cudaMemcpyDeviceToHost));
  DURING(first, cudaMemcpyAsync(&host, number, 4, cudaMemcpyDeviceToHost, first));
  DURING(first, cudaMemcpyAsync(number, &host, 4, cudaMemcpyHostToDevice, first));
  DURING(first, cudaMemcpyAsync(number, nullptr, 4, cudaMemcpyHostToDevice, first));
  DURING(first, cudaMemcpyToSymbol(step, &host, 4));
  DURING(first, cudaMemset(number, 0, 4));
  DURING(unblocked, cudaMemset(number, 0, 4));
}

void launches_during_a_capture() {
  cudaGraphExec_t executable = nullptr;
  DURING(first, cudaSuccess);
  MUST(cudaGraphInstantiate(&executable, graph));
  DURING(first, LAUNCH(1, 1));
  DURING(unblocked, LAUNCH(1, 1));
  DURING(first, LAUNCH(1, 1, 0, second));
  DURING(first, LAUNCH(1, 1, 1 << 20, first));
  DURING(first, (cudaStreamQuery(first), LAUNCH(1, 1, 0, first)));
  DURING(first, cudaGraphLaunch(executable, first));
  DURING(first, cudaGraphLaunch(executable, second));
  DURING(first, cudaStreamAddCallback(first, [](cudaStream_t, cudaError_t, void*) {}, nullptr, 0));
  DURING(first, cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  cudaStreamCaptureStatus found;
  DURING(first, cudaStreamIsCapturing(0, &found));
  DURING(first, cudaFuncSetAttribute(append, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024));
}

void modes() {
  void* memory;
  for (auto mode :
       {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed}) {
    VALUE(mode);
    begin(first, mode);
    std::thread([&] { SHOW(cudaMalloc(&memory, 4)); }).join();
    VALUE(status(first));
    SHOW(cudaMalloc(&memory, 4));
    SHOW(cudaStreamEndCapture(first, &graph));
  }
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  MUST(cudaThreadExchangeStreamCaptureMode(&mode));
  DURING(first, cudaMalloc(&memory, 4));
  MUST(cudaThreadExchangeStreamCaptureMode(&mode));
}

void wrong_ends() {
  SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
  SHOW(cudaStreamEndCapture(first, &graph));
  auto fork = [] { return cudaEventRecord(event, first), cudaStreamWaitEvent(second, event); };
  DURING(first, fork());
  VALUE(status(second));
  DURING(first, (fork(), LAUNCH(1, 1, 0, second)));
  VALUE(status(first));
  VALUE(status(second));
  DURING(first, (fork(), cudaStreamEndCapture(second, &graph)));
  VALUE(status(second));
  begin(second);
  DURING(first, fork());
  SHOW(cudaStreamEndCapture(second, &graph));
  begin(first);
  std::thread([] { SHOW(cudaStreamEndCapture(first, &graph)); }).join();
  VALUE(status(first));
}

// Each story has a process of its own, so that one broken capture cannot spoil the next.
void alone(const char* name, void (*story)()) {
  puts(name), fflush(stdout);
  if (pid_t child = fork()) return (void)waitpid(child, nullptr, 0);
  number = zeros<int>(2);
  cudaMallocHost(&pinned, 8);
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaStreamCreateWithFlags(&unblocked, cudaStreamNonBlocking);
  cudaEventCreate(&event), cudaEventCreate(&other);
  story();
  fflush(stdout), _exit(0);
}
#define ALONE(story) alone(#story, story)

int main() {
  ALONE(nothing_runs_until_the_launch);
  ALONE(events_fork_and_join);
  ALONE(a_capture_allocates);
  ALONE(external_events_become_nodes);
  ALONE(events_of_an_earlier_capture);
  ALONE(calls_during_a_capture);
  ALONE(launches_during_a_capture);
  ALONE(modes);
  ALONE(wrong_ends);
}
