// Executable graphs: instantiation, updates and launches.
struct CUgraphExec_st {
  cudaGraph_t graph;  // its own copy
  cudaGraph_t source;
  unsigned long long flags;
};

namespace {

template <class Body> cudaError_t with_executable(cudaGraphExec_t executable, Body body) {
  return api([&] {
    return the<Graphs>().executables.count(executable) ? cudaError_t(body()) : cudaErrorInvalidValue;
  });
}

// Calls `body` with the executable's copy of a node.
template <class Body> cudaError_t with_copy(cudaGraphExec_t executable, cudaGraphNode_t node, Body body) {
  return with_executable(executable, [&] {
    cudaGraphNode_t copy = is_node(node) ? copy_of(node, executable->graph) : nullptr;
    return copy ? cudaError_t(body(copy)) : cudaErrorInvalidValue;
  });
}

// An order in which the nodes may run; it lacks those on a cycle. Where several are ready, each order of
// threads takes another first, so that a missing edge gives a wrong answer.
Nodes schedule(cudaGraph_t graph, Order order) {
  const Nodes& nodes = graph->nodes;
  std::map<const void*, Nodes> later;
  std::map<const void*, size_t> waiting;
  std::map<uint64_t, cudaGraphNode_t> ready;
  auto add = [&](cudaGraphNode_t node) {
    uint64_t rank = node->id - nodes[0]->id;
    ready[order == Order::forward   ? rank
          : order == Order::reverse ? ~rank
                                    : ++rank * 0x9e3779b97f4a7c15] = node;
  };
  for (cudaGraphNode_t node : nodes) {
    for (cudaGraphNode_t earlier : node->after) later[earlier].push_back(node);
    if (!(waiting[node] = node->after.size())) add(node);
  }
  Nodes sorted;
  while (!ready.empty()) {
    sorted.push_back(ready.begin()->second);
    ready.erase(ready.begin());
    for (cudaGraphNode_t node : later[sorted.back()])
      if (!--waiting[node]) add(node);
  }
  return sorted;
}

bool may_be_conditional(cudaGraph_t body) {
  for (cudaGraphNodeType type :
       {cudaGraphNodeTypeHost, cudaGraphNodeTypeEventRecord, cudaGraphNodeTypeWaitEvent})
    if (has_node(body, type)) return false;
  return !has_memory_nodes(body);
}

cudaError_t check_structure(cudaGraph_t graph) {
  if (schedule(graph, Order::forward).size() < graph->nodes.size()) return cudaErrorInvalidValue;
  for (cudaGraphConditionalHandle handle : graph->handles)
    if (!the<Graphs>().conditions[handle - 1].has_node) return cudaErrorInvalidValue;
  for (cudaGraphNode_t node : graph->nodes)
    for (cudaGraph_t body : node->bodies) {
      if (node->work.node.type == cudaGraphNodeTypeConditional && !may_be_conditional(body))
        return cudaErrorInvalidValue;
      if (cudaError_t error = check_structure(body)) return error;
    }
  return cudaSuccess;
}

void reset_conditions(cudaGraph_t graph) {
  for (cudaGraphConditionalHandle handle : graph->handles) {
    Condition& condition = the<Graphs>().conditions[handle - 1];
    condition.value = condition.initial.value_or(0);
  }
  for (cudaGraphNode_t node : graph->nodes)
    for (cudaGraph_t body : node->bodies) reset_conditions(body);
}

cudaError_t run_graph(cudaGraph_t graph);

cudaError_t run_conditional(cudaGraphNode_t node) {
  const cudaConditionalNodeParams& given = node->work.node.conditional;
  auto value = [&] { return the<Graphs>().conditions[given.handle - 1].value; };
  if (given.type == cudaGraphCondTypeWhile) {
    cudaError_t error = cudaSuccess;
    while (value() && !error && !sticky_error) error = run_graph(node->bodies[0]);
    return error;
  }
  size_t branch = given.type == cudaGraphCondTypeIf ? !value() : value();
  return branch < node->bodies.size() ? run_graph(node->bodies[branch]) : cudaSuccess;
}

cudaError_t run_node(cudaGraphNode_t node) {
  cudaGraphNodeType type = node->work.node.type;
  if (type == cudaGraphNodeTypeGraph) return run_graph(node->bodies[0]);
  if (type == cudaGraphNodeTypeConditional) return run_conditional(node);
  cudaError_t error = node->is_enabled && node->work.action ? node->work.action(Step::run) : cudaSuccess;
  if (!error || (type != cudaGraphNodeTypeMemcpy && type != cudaGraphNodeTypeMemset)) return error;
  fail_later(type == cudaGraphNodeTypeMemcpy ? "a copy in this graph" : "a memset in this graph");
  return cudaSuccess;
}

cudaError_t run_graph(cudaGraph_t graph) {
  for (cudaGraphNode_t node : schedule(graph, chosen_order()))
    if (cudaError_t error = sticky_error ? cudaSuccess : run_node(node)) return error;
  return cudaSuccess;
}

cudaError_t launch_graph(cudaGraphExec_t executable) {
  for (cudaGraphNode_t node : executable->graph->nodes) {
    if (node->work.node.type != cudaGraphNodeTypeMemAlloc) continue;
    Allocation* earlier = graph_allocation(node->work.node.alloc.dptr);
    if (!earlier || earlier->space == Space::freed) continue;
    if (!(executable->flags & cudaGraphInstantiateFlagAutoFreeOnLaunch)) return cudaErrorInvalidValue;
    the<Heap>().release(*earlier);
  }
  reset_conditions(executable->graph);
  return run_graph(executable->graph);
}

// An executable's copy keeps its kinds of memory, and only one of a single row can change its size.
bool can_update(const cudaGraphNodeParams& old, const cudaGraphNodeParams& given) {
  if (old.type == cudaGraphNodeTypeMemset)
    return (old.memset.height == 1 && given.memset.height == 1) ||
           (old.memset.height == given.memset.height && old.memset.width == given.memset.width);
  if (old.type != cudaGraphNodeTypeMemcpy) return true;
  auto is_on_device = [](const cudaPitchedPtr& side) {
    const Allocation* found = the<Heap>().find(side.ptr);
    return found && found->space != Space::pinned && found->space != Space::registered;
  };
  const cudaMemcpy3DParms &a = old.memcpy.copyParams, &b = given.memcpy.copyParams;
  return a.kind == b.kind || (is_on_device(a.srcPtr) == is_on_device(b.srcPtr) &&
                              is_on_device(a.dstPtr) == is_on_device(b.dstPtr));
}

// Nodes are paired in the order in which they were added, and so are the dependencies of each.
cudaGraphExecUpdateResultInfo compare(cudaGraph_t ours, cudaGraph_t theirs) {
  if (ours->nodes.size() != theirs->nodes.size()) return {cudaGraphExecUpdateErrorTopologyChanged};
  std::map<const void*, cudaGraphNode_t> pairs;
  for (size_t i = 0; i < ours->nodes.size(); ++i) pairs[theirs->nodes[i]] = ours->nodes[i];
  for (cudaGraphNode_t node : theirs->nodes) {
    const Nodes& after = pairs[node]->after;
    if (after.size() != node->after.size()) return {cudaGraphExecUpdateErrorTopologyChanged, node};
    for (size_t i = 0; i < after.size(); ++i)
      if (pairs[node->after[i]] != after[i])
        return {cudaGraphExecUpdateErrorTopologyChanged, node, node->after[i]};
  }
  for (cudaGraphNode_t node : theirs->nodes) {
    const Work &old = pairs[node]->work, &given = node->work;
    if (old.node.type != given.node.type) return {cudaGraphExecUpdateErrorNodeTypeChanged, node};
    if (!can_update(old.node, given.node) || pairs[node]->bodies.size() != node->bodies.size())
      return {cudaGraphExecUpdateErrorParametersChanged, node};
    for (size_t i = 0; i < node->bodies.size(); ++i)
      if (auto inner = compare(pairs[node]->bodies[i], node->bodies[i]); inner.result) return inner;
  }
  return {};
}

void update(cudaGraph_t ours, cudaGraph_t theirs) {
  ours->handles = theirs->handles;
  for (size_t i = 0; i < ours->nodes.size(); ++i) {
    cudaGraphNode_t node = ours->nodes[i], given = theirs->nodes[i];
    node->work = given->work;
    for (size_t body = 0; body < node->bodies.size(); ++body) update(node->bodies[body], given->bodies[body]);
  }
}

bool can_be_disabled(cudaGraphNode_t node) { return node->work.node.type <= cudaGraphNodeTypeMemset; }

}  // namespace

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return with_graph(graph, [&] {
    if (!executable || flags > 15 || flags & cudaGraphInstantiateFlagUpload) return cudaErrorInvalidValue;
    if (flags & cudaGraphInstantiateFlagDeviceLaunch)
      return needs_gpu("a graph to be launched from the device");
    if (cudaError_t error = check_structure(graph)) return error;
    for (const void* other : the<Graphs>().executables)
      if (static_cast<const CUgraphExec_st*>(other)->source == graph && !can_copy(graph))
        return cudaErrorNotSupported;
    the<Graphs>().executables.insert(*executable = new CUgraphExec_st{copy_graph(graph, true), graph, flags});
    return cudaSuccess;
  });
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphExecGetFlags(cudaGraphExec_t executable, unsigned long long* flags) {
  return with_executable(executable, [&] { return answer(flags, executable->flags); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return with_executable(executable, [&] {
    delete_graph(executable->graph);
    the<Graphs>().executables.erase(executable);
    delete executable;
    return cudaSuccess;
  });
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* result) {
  return with_executable(executable, [&] {
    if (!result || !is_graph(graph)) return cudaErrorInvalidValue;
    if ((*result = compare(executable->graph, graph)).result) return cudaErrorGraphExecUpdateFailure;
    update(executable->graph, graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphExecNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                       cudaGraphNodeParams* parameters) {
  return with_copy(executable, node, [&](cudaGraphNode_t copy) {
    if (parameters && parameters->type == copy->work.node.type && !can_update(copy->work.node, *parameters))
      return cudaErrorInvalidValue;
    return set_parameters(copy, parameters);
  });
}

cudaError_t cudaGraphNodeSetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node, unsigned is_enabled) {
  return with_copy(executable, node, [&](cudaGraphNode_t copy) {
    return can_be_disabled(copy) ? answer(&copy->is_enabled, is_enabled != 0) : cudaErrorInvalidValue;
  });
}
cudaError_t cudaGraphNodeGetEnabled(cudaGraphExec_t executable, cudaGraphNode_t node, unsigned* is_enabled) {
  return with_copy(executable, node, [&](cudaGraphNode_t copy) {
    return can_be_disabled(copy) ? answer(is_enabled, copy->is_enabled) : cudaErrorInvalidValue;
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return with_executable(executable, [&] { return on_stream(stream); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (worker) return needs_gpu("a graph that is launched from the device");
  Asynchronous asynchronous;
  cudaError_t error = with_executable(executable, [&] {
    cudaError_t error = outside_capture(stream);
    return error ? error : launch_graph(executable);
  });
  if (error && !sticky_error) report_error("a graph", error, "cudaGraphLaunch refused it");
  return error;
}
