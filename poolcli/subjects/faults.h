/* Part of host.c. It reports stray accesses, and saves the stack of whatever ends the worker in a call. */

static const int FATAL_SIGNALS[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP};

static struct sigaction earlier_actions[NSIG];
static struct { int buffer; char *address; Stack stack; } stray_read;
static Lock stray_read_lock;
static pid_t host_process;

static void report_stray(int buffer, const char *address, int wrote, const Stack *stack) {
    report_access(buffer, address - buffers[buffer].data, buffers[buffer].end - buffers[buffer].data, wrote, stack);
}

static void report_stray_read(void) {
    lock(&stray_read_lock);
    if (stray_read.address) report_stray(stray_read.buffer, stray_read.address, 0, &stray_read.stack);
    unlock(&stray_read_lock);
}

static void check_margin(const char *from, const char *to) {
    if (from == to || (*from == (char)CANARY && !memcmp(from, from + 1, to - from - 1))) return;
    while (*from == (char)CANARY) from++;
    report_stray(RESULT, from, 1, last_store_to(from));
}

/* The outer half of a guard is nearer to other memory than to the buffer, so a fault there is not the buffer's. */
static int buffer_near(const char *address) {
    for (int b = 0; b < BUFFERS; b++) {
        const char *start = buffers[b].arena, *end = start + buffers[b].room;
        if (start && address >= start - GUARD_BYTES / 2 && address < end + GUARD_BYTES / 2) return b;
    }
    return -1;
}

/* A guard page is first made readable, so that a second fault at the same address tells a write from a read. */
static void on_stray(int buffer, char *address, const Stack *stack) {
    static __thread char *first_fault;
    const int is_in_input = address >= buffers[buffer].arena && address < buffers[buffer].arena + buffers[buffer].room;
    if (first_fault && first_fault != address) report_stray_read();
    if (first_fault || is_in_input) report_stray(buffer, address, 1, stack);
    first_fault = address;
    lock(&stray_read_lock);
    if (!stray_read.address) stray_read.buffer = buffer, stray_read.address = address, stray_read.stack = *stack;
    unlock(&stray_read_lock);
    mprotect(page_of(address), page, PROT_READ);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    const int is_fault = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0;
    escape_from_unwinder();
    if (is_fault && step_over_store(info->si_addr, context)) return;
    Stack stack;
    take_stack(&stack, context);
    const int buffer = is_fault ? buffer_near(info->si_addr) : -1;
    if (buffer >= 0) {
        on_stray(buffer, info->si_addr, &stack);
        return;
    }
    if (getpid() == host_process) {
        /* An access that went astray earlier may be the cause. */
        report_stray_read();
        check_heap_if_unlocked();
        save_stack_once(&stack);
    }
    /* A fault happens again on return, for a sanitizer or the system to tell of. Other signals need not. */
    sigaction(number, &earlier_actions[number], NULL);
    if (!is_fault) raise(number);
}

static void save_callers_stack(void) {
    if (!is_in_call || getpid() != host_process) return;
    Stack stack;
    take_stack(&stack, NULL);
    save_stack_once(&stack);
}

/* No stack can be told from inside a C library without unwind tables, so these functions take the place of its own. */
#if defined(LINK_REGISTER) && defined(__GLIBC__)
REPLACEMENT void abort(void) {
    save_callers_stack();
    raise(SIGABRT);
    signal(SIGABRT, SIG_DFL);
    raise(SIGABRT);
    _exit(1);
}

REPLACEMENT void __stack_chk_fail(void) {
    save_callers_stack();
    fputs("*** stack smashing detected ***\n", stderr);
    abort();
}

REPLACEMENT void __assert_fail(const char *test, const char *file, unsigned line, const char *function) {
    save_callers_stack();
    fprintf(stderr, "%s:%u: %s: Assertion `%s' failed.\n", file, line, function, test);
    abort();
}
#endif

static void catch_faults(void) {
    host_process = getpid();
    for (size_t s = 0; s < sizeof FATAL_SIGNALS / sizeof *FATAL_SIGNALS; s++) {
        const int number = FATAL_SIGNALS[s];
        struct sigaction *earlier = &earlier_actions[number];
        handle(number, on_signal, earlier);
        /* Code with a handler of its own may live on after the signal. Only the guards must come first. */
        if (earlier->sa_handler != SIG_DFL && number != SIGSEGV && number != SIGBUS) sigaction(number, earlier, NULL);
    }
    atexit(save_callers_stack);
}
