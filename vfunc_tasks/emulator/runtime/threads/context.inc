// Switching between stacks: a few instructions on x86-64, ucontext (a system call each time) elsewhere.
#if defined(__x86_64__) && !defined(VFEMU_UCONTEXT)
#define VFEMU_FAST_SWITCH
// A processor predicts that `ret` goes back to the latest call. So this uses `ret` only if both stacks are in
// a call from the same place, and otherwise a jump, which is predicted from its own history.
extern "C" __uint128_t vfemu_switch(void** save, void** load, __uint128_t result);
asm(R"(
  .pushsection .text
  .globl vfemu_switch
  .hidden vfemu_switch
  .type vfemu_switch, @function
vfemu_switch:
  movq (%rsp), %r8
  pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq (%rsi), %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
  movq %rdx, %rax
  movq %rcx, %rdx
  cmpq (%rsp), %r8
  jne 1f
  ret
1:
  popq %r8
  jmp *%r8
  .size vfemu_switch, . - vfemu_switch
  .popsection
)");
#endif

namespace vfemu {
namespace {

#ifdef VFEMU_FAST_SWITCH
struct Context {
  void* stack_pointer;
  void prepare(char* stack, size_t size, void (*entry)()) {
    // Six registers, the address to "return" to, and a null caller, which also aligns the stack.
    void** frame = reinterpret_cast<void**>(stack + size) - 8;
    frame[6] = reinterpret_cast<void*>(entry);
    frame[7] = nullptr;
    stack_pointer = frame;
  }
  // `result` is what the call returns in which `next` stopped.
  __uint128_t switch_to(Context& next, __uint128_t result = 0) {
    return vfemu_switch(&stack_pointer, &next.stack_pointer, result);
  }
};
#else
struct Context {
  ucontext_t state;
  __uint128_t given;
  void prepare(char* stack, size_t size, void (*entry)()) {
    getcontext(&state);
    state.uc_stack = {stack, 0, size};
    state.uc_link = nullptr;
    makecontext(&state, entry, 0);
  }
  __uint128_t switch_to(Context& next, __uint128_t result = 0) {
    next.given = result;
    swapcontext(&state, &next.state);
    return given;
  }
};
#endif

uintptr_t interrupted_instruction([[maybe_unused]] void* signal_context) {
#if defined(__x86_64__)
  return static_cast<ucontext_t*>(signal_context)->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
  return static_cast<ucontext_t*>(signal_context)->uc_mcontext.pc;
#else
  return 0;
#endif
}
}  // namespace
}  // namespace vfemu
