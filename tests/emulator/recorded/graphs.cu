// Graphs that are built node by node, and changed afterwards.
#include <cstdint>

#include "show.cuh"

struct Digits { char unused[70]; short digit; };
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
template <int Base>
__global__ void append_in(Digits given, int* number) {
  *number = *number * Base + given.digit;
}
__global__ void choose(cudaGraphConditionalHandle handle, int* number) {
  cudaGraphSetConditional(handle, *number);
}
__global__ void count_to(cudaGraphConditionalHandle handle, int* number, int end) {
  cudaGraphSetConditional(handle, ++*number < end);
}

int* number;

cudaGraph_t new_graph() {
  cudaGraph_t graph;
  MUST(cudaGraphCreate(&graph, 0));
  return graph;
}
template <class Kernel, class... Arguments>
cudaGraphNode_t add(cudaGraph_t graph, cudaGraphNode_t after, Kernel kernel, Arguments... arguments) {
  void* all[] = {&arguments...};
  cudaKernelNodeParams given = {(void*)kernel, 1, 1, 0, all};
  cudaGraphNode_t node = nullptr;
  MUST(cudaGraphAddKernelNode(&node, graph, &after, after != nullptr, &given));
  return node;
}
cudaGraphExec_t instantiate(cudaGraph_t graph, int flags = 0) {
  cudaGraphExec_t executable = nullptr;
  MUST(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}
int run(cudaGraphExec_t executable, int start = 0) {
  MUST(cudaMemcpy(number, &start, 4, cudaMemcpyHostToDevice));
  MUST(cudaGraphLaunch(executable, 0));
  return fetch(number);
}

void edges() {
  cudaGraph_t graph = new_graph(), clone;
  cudaGraphNode_t a = add(graph, nullptr, append, number, 1), b = add(graph, nullptr, append, number, 2);
  cudaGraphNode_t c = add(graph, a, append_in<100>, Digits{{}, 3}, number), found[4], twice[] = {a, a};
  MUST(cudaGraphAddDependencies(graph, &b, &a, nullptr, 1));
  VALUE(run(instantiate(graph)));
  SHOW(cudaGraphAddDependencies(graph, &b, &a, nullptr, 1));
  SHOW(cudaGraphAddDependencies(graph, &a, &a, nullptr, 1));
  SHOW(cudaGraphRemoveDependencies(graph, &b, &c, nullptr, 1));
  SHOW(cudaGraphAddEmptyNode(found, graph, twice, 2));
  SHOW(cudaGraphAddEmptyNode(found, new_graph(), &a, 1));
  size_t count = 4;
  MUST(cudaGraphGetRootNodes(graph, found, &count));
  VALUE(count == 1 && found[0] == b && !found[1]);
  MUST(cudaGraphNodeGetDependentNodes(a, found, nullptr, &count));
  VALUE(count == 1 && found[0] == c);
  MUST(cudaGraphClone(&clone, graph));
  MUST(cudaGraphNodeFindInClone(found, c, clone));
  MUST(cudaGraphDestroyNode(found[0]));
  VALUE(run(instantiate(clone)));
  MUST(cudaGraphAddChildGraphNode(found, graph, &c, 1, clone));
  VALUE(run(instantiate(graph)));
  SHOW(cudaGraphAddDependencies(graph, &c, &b, nullptr, 1));
  cudaGraphExec_t executable;
  SHOW(cudaGraphInstantiate(&executable, graph));
  VALUE(run(instantiate(new_graph())));
  SHOW(cudaGraphLaunch(nullptr, 0));
  SHOW(cudaGraphInstantiate(&executable, nullptr));
}

void parameters() {
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t node = add(graph, nullptr, append, number, 1), other;
  cudaGraphExec_t executable = instantiate(graph);
  cudaKernelNodeParams given;
  MUST(cudaGraphKernelNodeGetParams(node, &given));
  VALUE(*static_cast<int*>(given.kernelParams[1]));
  int digit = 2;
  void* arguments[] = {&number, &digit};
  given.kernelParams = arguments;
  MUST(cudaGraphKernelNodeSetParams(node, &given));
  VALUE(run(executable));
  digit = 3;
  MUST(cudaGraphExecKernelNodeSetParams(executable, node, &given));
  digit = 4;
  VALUE(run(executable));
  VALUE(run(instantiate(graph)));
  MUST(cudaGraphNodeSetEnabled(executable, node, 0));
  VALUE(run(executable, 9));
  SHOW(cudaGraphExecKernelNodeSetParams(executable, add(graph, node, append, number, 1), &given));
  given.blockDim = 2000;
  VALUE(cudaGraphAddKernelNode(&other, graph, nullptr, 0, &given) != cudaSuccess);
  given.blockDim = 1, given.kernelParams = nullptr;
  SHOW(cudaGraphAddKernelNode(&other, graph, nullptr, 0, &given));
  given.func = nullptr;
  SHOW(cudaGraphAddKernelNode(&other, graph, nullptr, 0, &given));
}

void copies_and_memsets() {
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t set, copy, other;
  int *rows = zeros<int>(8), host[8];
  cudaMemsetParams given = {rows, 16, 0x10203, 2, 3, 2};
  MUST(cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &given));
  MUST(cudaGraphAddMemcpyNode1D(&copy, graph, &set, 1, host, rows, sizeof host, cudaMemcpyDeviceToHost));
  cudaGraphExec_t executable = instantiate(graph);
  run(executable);
  for (int word : host) printf("  %x\n", word);
  SHOW(cudaGraphExecMemcpyNodeSetParams1D(executable, copy, host, rows, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaGraphExecMemcpyNodeSetParams1D(executable, copy, number, rows, 4, cudaMemcpyDeviceToDevice));
  given.width = 2;
  SHOW(cudaGraphExecMemsetNodeSetParams(executable, set, &given));
  given.elementSize = 3;
  SHOW(cudaGraphAddMemsetNode(&other, graph, nullptr, 0, &given));
  given = {rows, 0, 0, 4, 1 << 24, 1};
  SHOW(cudaGraphAddMemsetNode(&other, graph, nullptr, 0, &given));
  SHOW(cudaGraphAddMemcpyNode1D(&other, graph, nullptr, 0, rows, host, 0, cudaMemcpyHostToDevice));
  SHOW(cudaGraphAddMemcpyNode1D(&other, graph, nullptr, 0, number, rows, 1 << 24, cudaMemcpyDeviceToDevice));
  SHOW(cudaGraphExecMemsetNodeSetParams(executable, copy, &given));
}

void updates() {
  auto chain = [](int length, bool is_linked, int digit) {
    cudaGraph_t graph = new_graph();
    cudaGraphNode_t last = nullptr;
    while (length--) last = add(graph, is_linked ? last : nullptr, append, number, digit);
    return graph;
  };
  cudaGraphExec_t executable = instantiate(chain(2, true, 1));
  cudaGraph_t other_kernel = chain(0, true, 0), other_type = chain(0, true, 0);
  add(other_kernel, add(other_kernel, nullptr, append, number, 5), append_in<1000>, Digits{{}, 6}, number);
  cudaGraphNode_t node = add(other_type, nullptr, append, number, 5), set;
  cudaMemsetParams given = {number, 0, 0, 4, 1, 1};
  MUST(cudaGraphAddMemsetNode(&set, other_type, &node, 1, &given));
  for (cudaGraph_t graph :
       {chain(2, true, 2), chain(3, true, 3), chain(2, false, 4), other_kernel, other_type}) {
    cudaGraphExecUpdateResultInfo info;
    SHOW(cudaGraphExecUpdate(executable, graph, &info));
    printf("  result %d, then %d\n", info.result, run(executable));
  }
}

cudaGraphNode_t add_allocation(cudaGraph_t graph, size_t bytes, int** memory) {
  cudaMemAllocNodeParams given = {};
  given.bytesize = bytes;
  given.poolProps.allocType = cudaMemAllocationTypePinned;
  given.poolProps.location.type = cudaMemLocationTypeDevice;
  cudaGraphNode_t node;
  MUST(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &given));
  *memory = static_cast<int*>(given.dptr);
  return node;
}
void show_footprint() {
  uint64_t bytes[4];
  for (int i = 0; i < 4; ++i)
    MUST(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttributeType(i), &bytes[i]));
  printf("  footprint %lu %lu %lu %lu\n", bytes[0], bytes[1], bytes[2], bytes[3]);
}

void memory_nodes() {
  cudaGraph_t graph = new_graph(), freeing = new_graph(), clone;
  int* memory;
  cudaGraphNode_t node = add_allocation(graph, 1000, &memory), other;
  MUST(cudaGraphAddMemcpyNode1D(&other, graph, &node, 1, memory, number, 4, cudaMemcpyDeviceToDevice));
  cudaGraphExec_t executable = instantiate(graph), second;
  show_footprint();
  run(executable, 42);
  VALUE(fetch(memory));
  show_footprint();
  SHOW(cudaGraphLaunch(executable, 0));
  SHOW(cudaFree(memory));
  show_footprint();
  MUST(cudaDeviceGraphMemTrim(0));
  show_footprint();
  run(executable);
  SHOW(cudaFreeAsync(memory, 0));
  SHOW(cudaGraphInstantiate(&second, graph));
  SHOW(cudaGraphClone(&clone, graph));
  SHOW(cudaGraphDestroyNode(other));
  SHOW(cudaGraphAddChildGraphNode(&other, new_graph(), nullptr, 0, graph));
  SHOW(cudaGraphAddMemFreeNode(&other, graph, nullptr, 0, memory));
  SHOW(cudaGraphAddMemFreeNode(&other, freeing, nullptr, 0, number));
  SHOW(cudaGraphAddMemFreeNode(&other, freeing, nullptr, 0, memory));
  SHOW(cudaGraphAddMemFreeNode(&other, freeing, nullptr, 0, memory));
  run(executable);
  second = instantiate(freeing);
  SHOW(cudaGraphLaunch(second, 0));
  SHOW(cudaGraphLaunch(second, 0));
  MUST(cudaDeviceSynchronize());
  add_allocation(graph = new_graph(), 33 << 20, &memory);
  executable = instantiate(graph, cudaGraphInstantiateFlagAutoFreeOnLaunch);
  run(executable), run(executable);
  show_footprint();
}

cudaGraph_t* add_conditional(cudaGraph_t graph, cudaGraphNode_t after, cudaGraphConditionalHandle handle,
                             cudaGraphConditionalNodeType type, unsigned size) {
  cudaGraphNodeParams given = {cudaGraphNodeTypeConditional};
  given.conditional = {handle, type, size};
  cudaGraphNode_t node;
  SHOW(cudaGraphAddNode(&node, graph, &after, nullptr, after != nullptr, &given));
  return given.conditional.phGraph_out;
}

void conditions() {
  cudaGraphConditionalHandle handle;
  cudaGraph_t graph, clone;
  for (auto type : {cudaGraphCondTypeIf, cudaGraphCondTypeSwitch}) {
    MUST(cudaGraphConditionalHandleCreate(&handle, graph = new_graph()));
    cudaGraph_t* bodies =
        add_conditional(graph, add(graph, nullptr, choose, handle, number), handle, type, 2);
    for (int i = 0; i < 2; ++i) add(bodies[i], nullptr, append, number, 7 + i);
    cudaGraphExec_t executable = instantiate(graph);
    for (int value = 0; value < 3; ++value) VALUE(run(executable, value));
  }
  MUST(cudaGraphConditionalHandleCreate(&handle, graph = new_graph(), 1, cudaGraphCondAssignDefault));
  cudaGraphExec_t executable;
  SHOW(cudaGraphInstantiate(&executable, graph));
  add_conditional(graph, nullptr, handle, cudaGraphCondTypeWhile, 2);
  add(add_conditional(graph, nullptr, handle, cudaGraphCondTypeWhile, 1)[0], nullptr, count_to, handle,
      number, 5);
  add_conditional(graph, nullptr, handle, cudaGraphCondTypeWhile, 1);
  executable = instantiate(graph);
  VALUE(run(executable));
  VALUE(run(executable, 10));
  SHOW(cudaGraphClone(&clone, graph));
  SHOW(cudaGraphInstantiate(&executable, graph));
}

int main() {
  number = zeros<int>(1);
  RUN(edges);
  RUN(parameters);
  RUN(copies_and_memsets);
  RUN(updates);
  RUN(memory_nodes);
  RUN(conditions);
}
