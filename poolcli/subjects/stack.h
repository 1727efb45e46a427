/* Part of host.c. It takes the stack of the code that a signal interrupted, and leaves it in $POOLCLI_LOGS/stack.

   That file has a line for each frame, innermost first: an address as it is in the program or library, and the path of
   that. A frame that comes from the link register starts with a question mark. stacks.py turns the addresses into
   lines of source. Nothing here allocates, since the heap may be damaged. */
enum { MOST_FRAMES = 64 };

typedef struct { uintptr_t addresses[MOST_FRAMES]; int depth, ends_in_link_register; } Stack;

#if defined(__linux__) && __has_include(<link.h>) && __has_include(<unwind.h>)
#include <link.h>
#include <setjmp.h>
#include <unwind.h>

typedef struct { Stack *stack; int has_left_handler; sigjmp_buf escape; } Walk;

static __thread Walk *walk;
static char stack_path[4096];
static const char *program_path;

static void prepare_stacks(const char *program) {
    if (getenv("POOLCLI_LOGS")) snprintf(stack_path, sizeof stack_path, "%s/stack", getenv("POOLCLI_LOGS"));
    program_path = program;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *unused) {
    Stack *stack = walk->stack;
    const uintptr_t address = _Unwind_GetIP(context);
    /* A return address may belong to the next line, so the byte before it stands for the call. */
    if (walk->has_left_handler) stack->addresses[stack->depth++] = address - 1;
    else walk->has_left_handler = address == stack->addresses[0];
    return stack->depth < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* `context` is a signal handler's, or NULL for the stack of this call. */
static void take_stack(Stack *stack, ucontext_t *context) {
    Walk own = {stack, !context};
    stack->depth = stack->ends_in_link_register = 0;
#ifdef HOST_KNOWS_MACHINE
    if (context) stack->addresses[stack->depth++] = PC(&context->uc_mcontext);
#endif
    walk = &own;
    if ((stack->depth || !context) && !sigsetjmp(own.escape, 0)) _Unwind_Backtrace(add_frame, NULL);
    walk = NULL;
#ifdef LINK_REGISTER
    if (context && stack->depth == 1) { /* This is where a function such as memcpy returns to. */
        stack->addresses[stack->depth++] = LINK_REGISTER(&context->uc_mcontext) - 1;
        stack->ends_in_link_register = 1;
    }
#endif
}

/* A damaged stack makes the unwinder fault. The frames that it has found by then are kept. */
static void escape_from_unwinder(void) {
    if (walk) siglongjmp(walk->escape, 1);
}

typedef struct { int file; uintptr_t address; } Line;

static int write_if_inside(struct dl_phdr_info *module, size_t size, void *data) {
    const Line *line = data;
    const uintptr_t address = line->address - module->dlpi_addr;
    const char *path = module->dlpi_name && *module->dlpi_name ? module->dlpi_name : program_path;
    for (int s = 0; s < module->dlpi_phnum; s++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[s];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        if (address - segment->p_vaddr >= segment->p_memsz) continue;
        char number[24];
        write(line->file, number, snprintf(number, sizeof number, "%llx ", (unsigned long long)address));
        write(line->file, path, strlen(path));
        write(line->file, "\n", 1);
        return 1;
    }
    return 0;
}

/* It stops at an address that is not in any code. */
static void save_stack(const Stack *stack) {
    Line line = {open(stack_path, O_WRONLY | O_CREAT | O_TRUNC, 0600)};
    for (int f = 0; f < stack->depth; f++) {
        line.address = stack->addresses[f];
        if (stack->ends_in_link_register && f == stack->depth - 1) write(line.file, "?", 1);
        if (!dl_iterate_phdr(write_if_inside, &line)) break;
    }
    close(line.file);
}

#else
static void prepare_stacks(const char *program) {}
static void take_stack(Stack *stack, void *context) {}
static void escape_from_unwinder(void) {}
static void save_stack(const Stack *stack) {}
#endif
