// The types of a graph's nodes: from their parameters to their work.
namespace {

struct Signature {
  void (*call)(const void* kernel, void** arguments);
  std::vector<size_t> sizes;
};
using Signatures = std::map<const void*, Signature>;  // by kernel

// A kernel node's copy of its arguments.
struct Arguments {
  std::vector<Grid::Chunk> values;
  std::vector<void*> addresses;

  Arguments(void** given, const std::vector<size_t>& sizes) : addresses(sizes.size() + 1) {
    auto chunks = [](size_t bytes) { return bytes / sizeof(Grid::Chunk) + 1; };
    size_t total = 0;
    for (size_t size : sizes) total += chunks(size);
    values.resize(total);
    for (size_t i = 0, at = 0; i < sizes.size(); at += chunks(sizes[i++]))
      addresses[i] = memcpy(&values[at], given[i], sizes[i]);
  }
};

cudaError_t kernel_work(const cudaKernelNodeParams& given, Work& work) {
  if (!given.func) return cudaErrorInvalidDeviceFunction;
  if (given.extra) return needs_gpu("a kernel node whose arguments are in `extra`");
  auto known = the<Signatures>().find(given.func);
  if (known == the<Signatures>().end())
    return needs_gpu("a kernel node whose function was cast to void* in a source without graphs");
  if (!given.kernelParams && !known->second.sizes.empty()) return cudaErrorInvalidValue;
  auto arguments = std::make_shared<Arguments>(given.kernelParams, known->second.sizes);
  Configuration configuration(given.gridDim, given.blockDim, given.sharedMemBytes);
  recorded = &work;
  known->second.call(given.func, arguments->addresses.data());
  recorded = nullptr;
  if (!std::exchange(configuration.used, true)) return cudaErrorInvalidDeviceFunction;
  work.node.kernel = given;
  work.node.kernel.kernelParams = arguments->addresses.data();
  work.action = [arguments, action = work.action](Step step) { return action(step); };
  return cudaSuccess;
}

// What allocation nodes hold. A GPU's driver reserves memory for them in units of this size, and keeps it.
struct GraphMemory {
  static constexpr size_t UNIT = 32 << 20;
  size_t reserved = 0, most_reserved = 0;

  static size_t in_use() {
    size_t bytes = 0;
    for (const Allocation& each : the<Heap>().allocations)
      if (each.of_graph && each.space != Space::freed) bytes += each.size;
    return round_up(bytes, UNIT);
  }
  void grow() { most_reserved = std::max(most_reserved, reserved = std::max(reserved, in_use())); }
};

Allocation* graph_allocation(void* pointer) {
  Allocation* found = the<Heap>().find(pointer);
  return found && found->of_graph && found->start == uintptr_t(pointer) ? found : nullptr;
}

cudaError_t allocation_work(cudaMemAllocNodeParams& given, Work& work) {
  const cudaMemPoolProps& pool = given.poolProps;
  if (!given.bytesize || pool.allocType != cudaMemAllocationTypePinned || pool.location.id)
    return cudaErrorInvalidValue;
  if (pool.location.type != cudaMemLocationTypeDevice) return needs_gpu("a graph that allocates host memory");
  watch_host_faults();
  Allocation* reserved = the<Heap>().reserve(given.bytesize);
  if (!reserved) return cudaErrorMemoryAllocation;
  reserved->of_graph = true;
  given.dptr = reinterpret_cast<void*>(reserved->start);
  work.node.alloc = given;
  work.action = [pointer = given.dptr](Step step) {
    if (step == Step::check) return cudaSuccess;
    Allocation* allocation = graph_allocation(pointer);
    cudaError_t error = allocation ? the<Heap>().fill(*allocation, Space::device) : cudaErrorInvalidValue;
    the<GraphMemory>().grow();
    return error;
  };
  return cudaSuccess;
}

Action free_action(void* pointer) {
  return [pointer](Step step) {
    if (!graph_allocation(pointer)) return cudaErrorInvalidValue;
    return step == Step::run ? release(pointer, Space::device, Space::device) : cudaSuccess;
  };
}

// For a node without bodies. It fills in what the parameters return.
cudaError_t make_work(cudaGraphNodeParams& given, Work& work) {
  work.node = given;
  const cudaMemsetParams& set = given.memset;
  switch (given.type) {
    case cudaGraphNodeTypeKernel: return kernel_work(given.kernel, work);
    case cudaGraphNodeTypeMemAlloc: return allocation_work(given.alloc, work);
    case cudaGraphNodeTypeMemFree: work.action = free_action(given.free.dptr); break;
    case cudaGraphNodeTypeMemcpy: {
      auto [width, height, depth] = given.memcpy.copyParams.extent;
      if (!width || !height || !depth) return cudaErrorInvalidValue;
      work.action = copy_3d_work(given.memcpy.copyParams).action;
      break;
    }
    case cudaGraphNodeTypeHost: work = host_work(given.host); break;
    case cudaGraphNodeTypeEventRecord: work = event_work(given.type, given.eventRecord.event); break;
    case cudaGraphNodeTypeWaitEvent: work = event_work(given.type, given.eventWait.event); break;
    case cudaGraphNodeTypeEmpty: break;
    case cudaGraphNodeTypeMemset: {
      size_t size = set.elementSize, width = set.width * size;
      if ((size != 1 && size != 2 && size != 4) || !width || !set.height || uintptr_t(set.dst) % size)
        return cudaErrorInvalidValue;
      Rows rows{set.dst, set.height == 1 ? width : set.pitch};
      work.action = set_work(rows, set.value, size, {width, set.height, 1}).action;
      break;
    }
    default: return cudaErrorInvalidValue;
  }
  return cudaSuccess;
}

cudaError_t check_work(const Work& work) { return work.action ? work.action(Step::check) : cudaSuccess; }

cudaError_t make_checked_work(cudaGraphNodeParams& given, Work& work) {
  cudaError_t error = make_work(given, work);
  return error ? error : check_work(work);
}

// A graph frees an allocation once, and after it has made it.
bool may_free(cudaGraph_t graph, const Nodes& after, void* pointer) {
  for (cudaGraphNode_t node : graph->nodes) {
    const cudaGraphNodeParams& other = node->work.node;
    if (other.type == cudaGraphNodeTypeMemFree && other.free.dptr == pointer) return false;
    if (other.type == cudaGraphNodeTypeMemAlloc && other.alloc.dptr == pointer &&
        !ancestors(after).count(node))
      return false;
  }
  return true;
}

cudaError_t add_conditional(cudaGraphNode_t* node, cudaGraph_t graph, Nodes after,
                            cudaGraphNodeParams& given) {
  auto& [handle, type, size, bodies] = given.conditional;
  auto& conditions = the<Graphs>().conditions;
  unsigned most = type == cudaGraphCondTypeIf ? 2 : type == cudaGraphCondTypeWhile ? 1 : UINT32_MAX;
  if (handle - 1 >= conditions.size() || conditions[handle - 1].has_node || size - 1 >= most)
    return cudaErrorInvalidValue;
  conditions[handle - 1].has_node = true;
  *node = new_node(graph, std::move(after), {given, nullptr});
  for (unsigned i = 0; i < size; ++i) (*node)->bodies.push_back(new_graph(true));
  bodies = (*node)->bodies.data();
  return cudaSuccess;
}

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, Nodes after, cudaGraphNodeParams& given) {
  if (given.type == cudaGraphNodeTypeConditional) return add_conditional(node, graph, after, given);
  if (given.type == cudaGraphNodeTypeGraph) {
    if (!is_graph(given.graph.graph)) return cudaErrorInvalidValue;
    if (!can_copy(given.graph.graph)) return cudaErrorNotSupported;
    cudaGraph_t body = copy_graph(given.graph.graph, true);
    (*node = new_node(graph, after, {given, nullptr}))->bodies = {body};
    return cudaSuccess;
  }
  if (given.type == cudaGraphNodeTypeMemFree && !may_free(graph, after, given.free.dptr))
    return cudaErrorInvalidValue;
  Work work{{given.type}};
  cudaError_t error = make_checked_work(given, work);
  if (!error) *node = new_node(graph, after, std::move(work));
  return error;
}

// `node` may be one of an executable's.
cudaError_t set_parameters(cudaGraphNode_t node, cudaGraphNodeParams* given) {
  if (!given || given->type != node->work.node.type) return cudaErrorInvalidValue;
  if (!node->bodies.empty()) return needs_gpu("new parameters for a node that holds a graph");
  if (given->type == cudaGraphNodeTypeMemAlloc || given->type == cudaGraphNodeTypeMemFree)
    return cudaErrorNotSupported;
  Work work{{given->type}};
  cudaError_t error = make_checked_work(*given, work);
  if (!error) node->work = std::move(work);
  return error;
}

template <class Parameters>
cudaError_t get_parameters(cudaGraphNode_t node, cudaGraphNodeType type, Parameters* out,
                           Parameters& (*member)(cudaGraphNodeParams&)) {
  return with_node(node, [&] {
    cudaGraphNodeParams& known = node->work.node;
    if (known.type != type) return cudaErrorInvalidValue;
    // The emulator keeps the arguments of `<<<>>>` in a form of its own.
    if (type == cudaGraphNodeTypeKernel && !known.kernel.kernelParams)
      return needs_gpu("the parameters of a kernel node that was captured");
    return answer(out, member(known));
  });
}

cudaMemcpy3DParms linear_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return {nullptr, {}, {const_cast<void*>(from), bytes, bytes, 1}, nullptr, {}, {to, bytes, bytes, 1},
          {bytes, 1, 1}, kind};
}

}  // namespace

void vfemu::note_kernel(const void* kernel, void (*call)(const void*, void**), const size_t* sizes,
                        size_t count) {
  if (worker) return;
  std::lock_guard lock(api_mutex);
  the<Signatures>()[kernel] = {call, {sizes, sizes + count}};
}

cudaError_t cudaGraphAddNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                             NoEdgeData, size_t count, cudaGraphNodeParams* parameters) {
  return api([&] {
    if (!node || !parameters || !are_nodes_of(graph, after, count)) return cudaErrorInvalidValue;
    if (std::set<const void*>(after, after + count).size() < count) return cudaErrorInvalidValue;
    return add_node(node, graph, {after, after + count}, *parameters);
  });
}

cudaError_t cudaGraphNodeSetParams(cudaGraphNode_t node, cudaGraphNodeParams* parameters) {
  return with_node(node, [&] { return set_parameters(node, parameters); });
}

// Each of these is a function for any type of node, given `all`.
#define VFEMU_WITH(Type, member, value, call)       \
  cudaGraphNodeParams all{cudaGraphNodeType##Type}; \
  all.member = value;                               \
  return call
#define VFEMU_ADD_NODE cudaGraphAddNode(node, graph, after, nullptr, count, &all)
#define VFEMU_NODE_FUNCTIONS(Type, Parameters, member)                                                      \
  cudaError_t cudaGraphAdd##Type##Node(VFEMU_NEW_NODE, const Parameters* given) {                           \
    if (!given) return require(false);                                                                      \
    VFEMU_WITH(Type, member, *given, VFEMU_ADD_NODE);                                                       \
  }                                                                                                         \
  cudaError_t cudaGraph##Type##NodeGetParams(cudaGraphNode_t node, Parameters* out) {                       \
    return get_parameters<Parameters>(node, cudaGraphNodeType##Type, out,                                   \
                                      [](cudaGraphNodeParams& all) -> Parameters& { return all.member; });  \
  }                                                                                                         \
  cudaError_t cudaGraph##Type##NodeSetParams(cudaGraphNode_t node, const Parameters* given) {               \
    if (!given) return require(false);                                                                      \
    VFEMU_WITH(Type, member, *given, cudaGraphNodeSetParams(node, &all));                                   \
  }                                                                                                         \
  cudaError_t cudaGraphExec##Type##NodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,          \
                                                 const Parameters* given) {                                 \
    if (!given) return require(false);                                                                      \
    VFEMU_WITH(Type, member, *given, cudaGraphExecNodeSetParams(executable, node, &all));                   \
  }
VFEMU_NODE_FUNCTIONS(Kernel, cudaKernelNodeParams, kernel)
VFEMU_NODE_FUNCTIONS(Memcpy, cudaMemcpy3DParms, memcpy.copyParams)
VFEMU_NODE_FUNCTIONS(Memset, cudaMemsetParams, memset)
VFEMU_NODE_FUNCTIONS(Host, cudaHostNodeParams, host)

cudaError_t cudaGraphAddEmptyNode(VFEMU_NEW_NODE) { VFEMU_WITH(Empty, reserved2, 0, VFEMU_ADD_NODE); }
cudaError_t cudaGraphAddChildGraphNode(VFEMU_NEW_NODE, cudaGraph_t child) {
  VFEMU_WITH(Graph, graph.graph, child, VFEMU_ADD_NODE);
}
cudaError_t cudaGraphAddEventRecordNode(VFEMU_NEW_NODE, cudaEvent_t event) {
  VFEMU_WITH(EventRecord, eventRecord.event, event, VFEMU_ADD_NODE);
}
cudaError_t cudaGraphAddEventWaitNode(VFEMU_NEW_NODE, cudaEvent_t event) {
  VFEMU_WITH(WaitEvent, eventWait.event, event, VFEMU_ADD_NODE);
}
cudaError_t cudaGraphAddMemFreeNode(VFEMU_NEW_NODE, void* pointer) {
  VFEMU_WITH(MemFree, free.dptr, pointer, VFEMU_ADD_NODE);
}
cudaError_t cudaGraphAddMemAllocNode(VFEMU_NEW_NODE, cudaMemAllocNodeParams* given) {
  if (!given) return require(false);
  cudaGraphNodeParams all{cudaGraphNodeTypeMemAlloc};
  all.alloc = *given;
  cudaError_t error = VFEMU_ADD_NODE;
  given->dptr = all.alloc.dptr;
  return error;
}

cudaError_t cudaGraphAddMemcpyNode1D(VFEMU_NEW_NODE, void* to, const void* from, size_t bytes,
                                     cudaMemcpyKind kind) {
  VFEMU_WITH(Memcpy, memcpy.copyParams, linear_copy(to, from, bytes, kind), VFEMU_ADD_NODE);
}
cudaError_t cudaGraphMemcpyNodeSetParams1D(cudaGraphNode_t node, void* to, const void* from, size_t bytes,
                                           cudaMemcpyKind kind) {
  VFEMU_WITH(Memcpy, memcpy.copyParams, linear_copy(to, from, bytes, kind),
             cudaGraphNodeSetParams(node, &all));
}
cudaError_t cudaGraphExecMemcpyNodeSetParams1D(cudaGraphExec_t executable, cudaGraphNode_t node, void* to,
                                               const void* from, size_t bytes, cudaMemcpyKind kind) {
  VFEMU_WITH(Memcpy, memcpy.copyParams, linear_copy(to, from, bytes, kind),
             cudaGraphExecNodeSetParams(executable, node, &all));
}

cudaError_t cudaGraphChildGraphNodeGetGraph(cudaGraphNode_t node, cudaGraph_t* child) {
  return with_node(node, [&] {
    return node->work.node.type == cudaGraphNodeTypeGraph ? answer(child, node->bodies[0])
                                                          : cudaErrorInvalidValue;
  });
}
cudaError_t cudaGraphMemAllocNodeGetParams(cudaGraphNode_t node, cudaMemAllocNodeParams* out) {
  return get_parameters<cudaMemAllocNodeParams>(node, cudaGraphNodeTypeMemAlloc, out,
                                                [](cudaGraphNodeParams& all) -> auto& { return all.alloc; });
}
cudaError_t cudaGraphMemFreeNodeGetParams(cudaGraphNode_t node, void* out) {
  return get_parameters<void*>(node, cudaGraphNodeTypeMemFree, static_cast<void**>(out),
                               [](cudaGraphNodeParams& all) -> auto& { return all.free.dptr; });
}

cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* handle, cudaGraph_t graph,
                                             unsigned initial, unsigned flags) {
  return with_graph(graph, [&] {
    if (!handle || flags > cudaGraphCondAssignDefault) return cudaErrorInvalidValue;
    auto& conditions = the<Graphs>().conditions;
    conditions.push_back({flags ? std::optional(initial) : std::nullopt});
    graph->handles.push_back(*handle = conditions.size());
    return cudaSuccess;
  });
}

void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) {
  Worker& w = device_only("cudaGraphSetConditional");
  auto& conditions = the<Graphs>().conditions;
  if (handle - 1 < conditions.size())
    return __atomic_store_n(&conditions[handle - 1].value, value, __ATOMIC_RELAXED);
  add_finding(*w.current, "illegal-address", cudaErrorIllegalAddress, "this is not a conditional handle",
              VFEMU_CALLER);
  abandon();
}

// As a GPU's driver does, these count what is kept for the next launch as used too.
cudaError_t cudaDeviceGetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute, void* value) {
  return api([&] {
    if (device) return cudaErrorInvalidDevice;
    bool is_high = attribute == cudaGraphMemAttrUsedMemHigh || attribute == cudaGraphMemAttrReservedMemHigh;
    GraphMemory& memory = the<GraphMemory>();
    return answer(static_cast<uint64_t*>(value), is_high ? memory.most_reserved : memory.reserved);
  });
}
cudaError_t cudaDeviceSetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute, void* value) {
  return api([&] {
    if (device) return cudaErrorInvalidDevice;
    bool is_high = attribute == cudaGraphMemAttrUsedMemHigh || attribute == cudaGraphMemAttrReservedMemHigh;
    if (!is_high || !value || *static_cast<uint64_t*>(value))
      return cudaErrorInvalidValue;  // it is only reset
    return answer(&the<GraphMemory>().most_reserved, the<GraphMemory>().reserved);
  });
}
cudaError_t cudaDeviceGraphMemTrim(int device) {
  return api([&] {
    return device ? cudaErrorInvalidDevice : answer(&the<GraphMemory>().reserved, GraphMemory::in_use());
  });
}
