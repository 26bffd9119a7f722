// Asynchronous copies. A GPU writes the destination at some time between the start of a copy and the wait for
// it. Here it holds poison for all that time, so both an early start and a late wait give a wrong answer.
namespace vfemu::ptx {
namespace {

struct Copy {
  char bytes[16];
  char* to;
  unsigned size;
  unsigned group;  // the number of commits before it
  uintptr_t code;
};

struct Queue {
  std::vector<Copy> copies;  // those that have not landed, oldest first
  unsigned commits = 0;
  uint64_t landed = 0;
};

// What a barrier receives once the copies of `queue` before number `end` have landed.
struct Completion {
  Object* barrier;
  Queue* queue;
  uint64_t end;
  int arrivals, bytes;
  uintptr_t code;
};

struct Copies {
  std::vector<Queue> queues{worker->fibers.size()};  // by thread
  std::map<const Object*, Queue> bulk;               // by barrier
  std::vector<Completion> completions;
};

Queue& own_queue() { return of_block<Copies>().queues[worker->current->rank]; }

// Calls `visit` with the latest write to each part of the copy's destination.
template <class Visit> void each_write(const Copy& copy, Visit visit) {
  uintptr_t start = reinterpret_cast<uintptr_t>(copy.to);
  Shadow::Page& page = worker->launch.shadow.page(start, false);
  for (unsigned at = 0; at < copy.size; at += 1 << page.shift) visit(page.at(start + at).write);
}

// Several threads may copy the same bytes to one place, so a copy that changes nothing leaves no poison.
__attribute__((always_inline)) inline void start(Queue& queue, char* to, const char* from, unsigned size,
                                                 unsigned source_size, uintptr_t code) {
  Copy copy{{}, to, size, queue.commits, code};
  check_alignment(to, size, code);
  if (source_size) {
    check_alignment(from, size, code);
    check_exactly(from, CAN_COUNT ? size : source_size, false, code);
    memcpy(copy.bytes, from, source_size);
  }
  if (sanitizing)
    each_write(copy, [](Access& write) {
      write.kind = write.kind == Access::copying ? Access::repeat : write.kind;
    });
  check_exactly(to, size, true, code);
  bool changes = memcmp(to, copy.bytes, size);
  if (changes) poison(to, size);
  if (sanitizing) {
    judge_suspects(*worker);
    if (changes) each_write(copy, [](Access& write) { write.kind = Access::copying; });
  }
  queue.copies.push_back(copy);
}

// If its own thread waits for a copy, that thread writes now. Otherwise the barrier orders the copy's start.
void check_landing(const Copy& copy, bool by_own_thread) {
  bool is_only_copy = true;
  each_write(copy, [&](Access& write) {
    is_only_copy &= write.kind == Access::copying;
    if (write.kind != Access::copying) return;
    write.kind = Access::write;
    if (by_own_thread)
      write.time = worker->launch.now, write.thread = worker->first_thread + worker->current->rank;
  });
  if (!is_only_copy && by_own_thread) check(Use::write, copy.to, copy.size, copy.code);
}

void land(Queue& queue, size_t count, bool by_own_thread) {
  for (size_t i = 0; i < count; ++i) {
    const Copy& copy = queue.copies[i];
    if (sanitizing) check_landing(copy, by_own_thread);
    memcpy(copy.to, copy.bytes, copy.size);
    if (sanitizing) judge_suspects(*worker);
  }
  queue.copies.erase(queue.copies.begin(), queue.copies.begin() + count);
  queue.landed += count;
}

void signal_completions() {
  std::vector<Completion>& completions = of_block<Copies>().completions;
  size_t kept = 0;
  for (const Completion& each : completions) {
    if (each.queue->landed < each.end) completions[kept++] = each;
    else change(*each.barrier, each.arrivals, each.bytes, each.code);
  }
  completions.resize(kept);
}

void complete_after(Queue& queue, Object& barrier, int arrivals, int bytes, uintptr_t code) {
  publish_to(barrier);
  if (queue.copies.empty()) return change(barrier, arrivals, bytes, code);
  of_block<Copies>().completions.push_back(
      {&barrier, &queue, queue.landed + queue.copies.size(), arrivals, bytes, code});
}

// Only as many as its phase needs, so that a barrier that expects too little leaves the others as poison.
void land_copies_for(Object& barrier) {
  int arrivals = barrier.pending, bytes = barrier.bytes;
  for (const Completion& each : of_block<Copies>().completions) {
    if (each.barrier != &barrier) continue;
    if (each.end > each.queue->landed) land(*each.queue, each.end - each.queue->landed, false);
    arrivals -= each.arrivals, bytes += each.bytes;
    if (!arrivals && !bytes) break;
  }
  signal_completions();
}

}  // namespace

void start_copy(void* to, const void* from, unsigned size, unsigned source_size) {
  Queue& queue = own_queue();
  if (!is_shared(*worker, uintptr_t(to)) || (source_size && is_private(uintptr_t(from))))
    fault("illegal-address", cudaErrorIllegalAddress,
          "an asynchronous copy must go from global memory to shared memory", VFEMU_CALLER);
  if ((size != 4 && size != 8 && size != 16) || source_size > size)
    fault("trap", cudaErrorLaunchFailure,
          "an asynchronous copy must have 4, 8 or 16 bytes, and a source that is no larger", VFEMU_CALLER);
  start(queue, static_cast<char*>(to), static_cast<const char*>(from), size, source_size, VFEMU_CALLER);
}

void commit_copies() { ++own_queue().commits; }

void wait_for_copies(unsigned groups_left) {
  Queue& queue = own_queue();
  size_t count = 0;
  while (count < queue.copies.size() && queue.commits - queue.copies[count].group > groups_left) ++count;
  land(queue, count, true);
  signal_completions();
  counter::note_wait(*worker);
}

void arrive_after_copies(void* barrier, bool is_extra_arrival) {
  Object& object = object_at(barrier, VFEMU_CALLER);
  object.pending += is_extra_arrival;
  complete_after(own_queue(), object, 1, 0, VFEMU_CALLER);
}

void start_bulk_copy(void* to, const void* from, unsigned size, void* barrier) {
  Object& object = object_at(barrier, VFEMU_CALLER);
  if (size % 16)
    fault("trap", cudaErrorLaunchFailure, "a bulk copy's size must be a multiple of 16 bytes", VFEMU_CALLER);
  Queue& queue = of_block<Copies>().bulk[&object];
  for (unsigned at = 0; at < size; at += 16) {
    char* target = static_cast<char*>(to) + at;
    const char* source = static_cast<const char*>(from) + at;
    if (CAN_COUNT) memcpy(target, source, 16);  // another unit than the one that is counted does this
    else start(queue, target, source, 16, 16, VFEMU_CALLER);
  }
  complete_after(queue, object, 0, -int(size), VFEMU_CALLER);
}

}  // namespace vfemu::ptx
