// Graphs: their nodes and edges.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"  // a handle's type is more visible than `Work`
struct CUgraphNode_st {
  uint64_t id, original;  // a copy has the id of the node that it was made from as its `original`
  cudaGraph_t graph;
  std::vector<cudaGraphNode_t> after;
  Work work;
  std::vector<cudaGraph_t> bodies;  // a child graph, or the branches of a conditional node; it owns them
  bool is_enabled = true;
};
#pragma GCC diagnostic pop

struct CUgraph_st {
  std::vector<cudaGraphNode_t> nodes;  // it owns them; in the order in which they were added
  std::vector<cudaGraphConditionalHandle> handles;
  bool is_body = false;
};

namespace {

using Nodes = std::vector<cudaGraphNode_t>;

// A conditional handle is an index among these, from 1.
struct Condition {
  std::optional<unsigned> initial;  // what each launch of the graph starts with
  unsigned value = 0;
  bool has_node = false;
};

struct Graphs {
  std::set<const void*> graphs, nodes, executables;  // the handles that are valid
  std::vector<Condition> conditions;
  uint64_t last_id = 0;
};

bool is_graph(cudaGraph_t graph) { return the<Graphs>().graphs.count(graph); }
bool is_node(cudaGraphNode_t node) { return the<Graphs>().nodes.count(node); }
bool are_nodes_of(cudaGraph_t graph, const cudaGraphNode_t* nodes, size_t count) {
  for (size_t i = 0; i < count; ++i)
    if (!nodes || !is_node(nodes[i]) || nodes[i]->graph != graph) return false;
  return is_graph(graph);
}

template <class Body> cudaError_t with_graph(cudaGraph_t graph, Body body) {
  return api([&] { return is_graph(graph) ? cudaError_t(body()) : cudaErrorInvalidValue; });
}
template <class Body> cudaError_t with_node(cudaGraphNode_t node, Body body) {
  return api([&] { return is_node(node) ? cudaError_t(body()) : cudaErrorInvalidValue; });
}

cudaGraph_t new_graph(bool is_body) {
  cudaGraph_t graph = new CUgraph_st{{}, {}, is_body};
  the<Graphs>().graphs.insert(graph);
  return graph;
}

cudaGraphNode_t new_node(cudaGraph_t graph, Nodes after, Work work) {
  cudaGraphNode_t node =
      new CUgraphNode_st{++the<Graphs>().last_id, 0, graph, std::move(after), std::move(work)};
  the<Graphs>().nodes.insert(node);
  graph->nodes.push_back(node);
  return node;
}

void delete_graph(cudaGraph_t graph);

void delete_node(cudaGraphNode_t node) {
  for (cudaGraph_t body : node->bodies) delete_graph(body);
  the<Graphs>().nodes.erase(node);
  delete node;
}

void delete_graph(cudaGraph_t graph) {
  for (cudaGraphNode_t node : graph->nodes) delete_node(node);
  the<Graphs>().graphs.erase(graph);
  delete graph;
}

cudaGraph_t copy_graph(cudaGraph_t graph, bool is_body) {
  cudaGraph_t copy = new_graph(is_body);
  copy->handles = graph->handles;
  std::map<const void*, cudaGraphNode_t> copies;
  for (cudaGraphNode_t node : graph->nodes) {
    cudaGraphNode_t made = copies[node] = new_node(copy, node->after, node->work);
    made->original = node->id;
    for (cudaGraph_t body : node->bodies) made->bodies.push_back(copy_graph(body, true));
  }
  for (cudaGraphNode_t node : copy->nodes)
    for (cudaGraphNode_t& earlier : node->after) earlier = copies[earlier];
  return copy;
}

// Those of its bodies too.
Nodes all_nodes(cudaGraph_t graph) {
  Nodes all = graph->nodes;
  for (size_t i = 0; i < all.size(); ++i)
    for (cudaGraph_t body : all[i]->bodies) all.insert(all.end(), body->nodes.begin(), body->nodes.end());
  return all;
}

cudaGraphNode_t copy_of(cudaGraphNode_t original, cudaGraph_t copy) {
  for (cudaGraphNode_t node : all_nodes(copy))
    if (node->original == original->id) return node;
  return nullptr;
}

bool has_node(cudaGraph_t graph, cudaGraphNodeType type) {
  for (cudaGraphNode_t node : all_nodes(graph))
    if (node->work.node.type == type) return true;
  return false;
}
bool has_memory_nodes(cudaGraph_t graph) {
  return has_node(graph, cudaGraphNodeTypeMemAlloc) || has_node(graph, cudaGraphNodeTypeMemFree);
}
// Otherwise it can be neither cloned nor a child, and has at most one executable at a time.
bool can_copy(cudaGraph_t graph) {
  return !has_memory_nodes(graph) && !has_node(graph, cudaGraphNodeTypeConditional);
}

// All the nodes that these come after, and they themselves.
std::set<const void*> ancestors(Nodes nodes) {
  std::set<const void*> found;
  for (size_t i = 0; i < nodes.size(); ++i)
    if (cudaGraphNode_t node = nodes[i]; found.insert(node).second)
      nodes.insert(nodes.end(), node->after.begin(), node->after.end());
  return found;
}

// As the API gives a list: only its length if `out` is null, else as much as fits, and then nulls.
cudaError_t list_nodes(const Nodes& nodes, cudaGraphNode_t* out, size_t* count) {
  if (!count) return cudaErrorInvalidValue;
  for (size_t i = 0; out && i < *count; ++i) out[i] = i < nodes.size() ? nodes[i] : nullptr;
  *count = out ? std::min(*count, nodes.size()) : nodes.size();
  return cudaSuccess;
}

void remove_from(Nodes& nodes, cudaGraphNode_t node) {
  nodes.erase(std::remove(nodes.begin(), nodes.end(), node), nodes.end());
}

}  // namespace

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return api([&] { return graph && !flags ? answer(graph, new_graph(false)) : cudaErrorInvalidValue; });
}

cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return with_graph(graph, [&] {
    if (!clone) return cudaErrorInvalidValue;
    return can_copy(graph) ? answer(clone, copy_graph(graph, false)) : cudaErrorNotSupported;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return with_graph(graph, [&] { return list_nodes(graph->nodes, nodes, count); });
}

cudaError_t cudaGraphGetRootNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return with_graph(graph, [&] {
    Nodes roots;
    for (cudaGraphNode_t node : graph->nodes)
      if (node->after.empty()) roots.push_back(node);
    return list_nodes(roots, nodes, count);
  });
}

cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t* from, cudaGraphNode_t* to, NoEdgeData,
                              size_t* count) {
  return with_graph(graph, [&] {
    if (!count || !from != !to) return cudaErrorInvalidValue;
    Nodes sources, targets;
    for (cudaGraphNode_t node : graph->nodes)
      for (cudaGraphNode_t earlier : node->after) sources.push_back(earlier), targets.push_back(node);
    size_t room = *count;
    return list_nodes(sources, from, &room), list_nodes(targets, to, count);
  });
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to, NoEdgeData, size_t count) {
  return api([&] {
    if (!are_nodes_of(graph, from, count) || !are_nodes_of(graph, to, count)) return cudaErrorInvalidValue;
    for (size_t i = 0; i < count; ++i) {
      if (from[i] == to[i] || contains(to[i]->after, from[i])) return cudaErrorInvalidValue;
      to[i]->after.push_back(from[i]);
    }
    return cudaSuccess;
  });
}

cudaError_t cudaGraphRemoveDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                        const cudaGraphNode_t* to, NoEdgeData, size_t count) {
  return api([&] {
    if (!are_nodes_of(graph, from, count) || !are_nodes_of(graph, to, count)) return cudaErrorInvalidValue;
    if (has_memory_nodes(graph)) return cudaErrorNotSupported;
    for (size_t i = 0; i < count; ++i) {
      if (!contains(to[i]->after, from[i])) return cudaErrorInvalidValue;
      remove_from(to[i]->after, from[i]);
    }
    return cudaSuccess;
  });
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* nodes, NoEdgeData,
                                         size_t* count) {
  return with_node(node, [&] { return list_nodes(node->after, nodes, count); });
}

cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t node, cudaGraphNode_t* nodes, NoEdgeData,
                                           size_t* count) {
  return with_node(node, [&] {
    Nodes later;
    for (cudaGraphNode_t other : node->graph->nodes)
      if (contains(other->after, node)) later.push_back(other);
    return list_nodes(later, nodes, count);
  });
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return with_node(node, [&] { return answer(type, node->work.node.type); });
}

cudaError_t cudaGraphNodeFindInClone(cudaGraphNode_t* found, cudaGraphNode_t original, cudaGraph_t clone) {
  return with_node(original, [&] {
    cudaGraphNode_t copy = is_graph(clone) ? copy_of(original, clone) : nullptr;
    return copy ? answer(found, copy) : cudaErrorInvalidValue;
  });
}
