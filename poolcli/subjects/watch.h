/* Part of host.c. A watchpoint: it keeps the stack of the last store to a few bytes, in code that is not instrumented.

   The page with those bytes is made read-only, and is mapped a second time, writable, as its mirror. A store to the
   page faults. The handler points its base register at the mirror, runs that one instruction, and puts it back:

       str s0, [x3]     faults     ->     x3 += mirror - page;  str s0, [x3];  x3 -= mirror - page

   No instruction is decoded. The registers are tried in turn, and with a wrong one the store only faults again. The
   page itself is never writable, so no other thread's store can slip past.

   A fault does not tell how wide a store is, and a store may leave the bytes as they were. So in doubt the instruction
   runs once more, as a probe, on scratch pages in which those bytes are inverted. */
#if defined(HOST_KNOWS_MACHINE) && defined(MFD_CLOEXEC)

enum { MOST_WATCHES = 64, KNOWN_STORES = 256, WIDEST_STORE = 256 };

/* `pages` are the watched page and its neighbours, into which a wide store may reach. The scratch pages follow the
   mirror. */
typedef struct { char *address, *pages, *mirror; size_t bytes, size; Stack last_store; } Watch;
typedef struct { uintptr_t pc; int base; } KnownStore;

static Watch watches[MOST_WATCHES];
static KnownStore known_stores[KNOWN_STORES];
static struct {
    Watch *watch;
    char *fault, bytes_before[sizeof(int64_t)];
    mcontext_t before, after;
    uintptr_t pc, shift; /* `shift` has been added to the register `base`. */
    int base, is_probe;
    uint32_t tried;
} step;
static Lock watch_lock; /* A thread holds it from its fault until its store is done. */
static __thread int is_stepping;
static int step_count;

static Watch *watch_at(const char *address) {
    for (Watch *watch = watches; watch < watches + MOST_WATCHES; watch++)
        if (watch->address == address) return watch;
    return NULL;
}

static Watch *watch_around(const char *address) {
    for (Watch *watch = watches; watch < watches + MOST_WATCHES; watch++)
        if (watch->address && address >= watch->pages && address < watch->pages + watch->size) return watch;
    return NULL;
}

static uintptr_t to_fault(uintptr_t value) {
    const uintptr_t fault = (uintptr_t)step.fault;
    return value < fault ? fault - value : value - fault;
}

/* The register that worked for this instruction before, or else the nearest to the fault. -1 if all have been tried. */
static int likely_base(const uintptr_t *registers) {
    const KnownStore known = known_stores[step.pc % KNOWN_STORES];
    if (!step.tried && known.pc == step.pc) return known.base;
    int best = -1;
    for (int r = 0; r < REGISTER_COUNT; r++)
        if (!(step.tried >> r & 1) && (best < 0 || to_fault(registers[r]) < to_fault(registers[best]))) best = r;
    return best;
}

/* Lets the store go to `pages` in place of the watched ones, when the handler returns. */
static void redirect_store(mcontext_t *machine, const char *pages) {
    *machine = step.before;
    step.shift = pages - step.watch->pages;
    REGISTERS(machine)[step.base] += step.shift;
    begin_step(machine, step.pc);
}

/* Gives whether the fault was a store to a watched page, which then goes ahead. */
static int step_over_store(char *address, ucontext_t *context) {
    mcontext_t *machine = &context->uc_mcontext;
    if (!is_stepping) {
        lock(&watch_lock);
        if (!(step.watch = watch_around(address))) {
            unlock(&watch_lock);
            return 0;
        }
        is_stepping = 1;
        step.fault = address, step.before = *machine, step.pc = PC(machine), step.tried = 0, step.is_probe = 0;
        memcpy(step.bytes_before, step.watch->address, step.watch->bytes);
    }
    step.base = likely_base(REGISTERS(&step.before));
    if (step.base < 0 || step.is_probe || ++step_count > watched.most_stores) _exit(1);
    step.tried |= UINT32_C(1) << step.base;
    redirect_store(machine, step.watch->mirror);
    return 1;
}

/* Whether the store starts in the watched bytes, or at most `reach` bytes before them. */
static int starts_within(size_t reach) {
    return step.fault + reach >= step.watch->address && step.fault < step.watch->address + step.watch->bytes;
}

static void after_step(int number, siginfo_t *info, void *context) {
    if (!is_stepping) _exit(1);
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    Watch *watch = step.watch;
    char *const target = watch->address + step.shift, *const scratch = watch->mirror + watch->size;
    int has_stored = memcmp(step.bytes_before, target, watch->bytes) != 0;
    if (!step.is_probe) {
        PC(machine) = end_step(machine, step.pc);
        REGISTERS(machine)[step.base] -= step.shift;
        step.after = *machine;
        known_stores[step.pc % KNOWN_STORES] = (KnownStore){step.pc, step.base};
        has_stored |= FAULTS_TELL_THE_BYTE && starts_within(0);
        if (!has_stored && starts_within(FAULTS_TELL_THE_BYTE ? WIDEST_STORE : page)) {
            for (size_t b = 0; b < watch->bytes; b++) step.bytes_before[b] ^= 0xFF;
            memcpy(scratch + (watch->address - watch->pages), step.bytes_before, watch->bytes);
            step.is_probe = 1;
            redirect_store(machine, scratch);
            return;
        }
    }
    if (has_stored) {
        *machine = step.before;
        take_stack(&watch->last_store, context);
    }
    *machine = step.after;
    is_stepping = 0;
    unlock(&watch_lock);
}

/* The bytes lie in one page, between `low` and `high`, and all that memory is writable. */
static void start_watching(char *address, size_t bytes, char *low, char *high) {
    if (address < low || address >= high || is_under_valgrind()) return; /* Valgrind cannot step. */
    handle(SIGTRAP, after_step, NULL);
    handle(SIGILL, after_step, NULL); /* A breakpoint may come as either. */
    lock(&watch_lock);
    Watch *watch = watch_at(NULL);
    if (watch) {
        char *first = page_of(address - page < low ? low : address - page);
        const size_t size = page_of(address + page < high ? address + page : high - 1) + page - first;
        const int file = memfd_create("watched", MFD_CLOEXEC);
        mprotect(first, size, PROT_READ); /* Other threads must not change the pages while they are copied. */
        if (pwrite(file, first, size, 0) != size || ftruncate(file, 2 * size)) _exit(1);
        char *mirror = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (mirror == MAP_FAILED || mmap(first, size, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) != first) _exit(1);
        *watch = (Watch){address, first, mirror, bytes, size};
        close(file);
        mprotect(first, page_of(address) - first, PROT_READ | PROT_WRITE);
        mprotect(page_of(address) + page, first + size - page_of(address) - page, PROT_READ | PROT_WRITE);
    }
    unlock(&watch_lock);
}

static void stop_watching(const char *address) {
    lock(&watch_lock);
    Watch *watch = watch_at(address);
    if (watch) {
        mprotect(watch->pages, watch->size, PROT_READ | PROT_WRITE);
        munmap(watch->mirror, 2 * watch->size);
        watch->address = NULL;
    }
    unlock(&watch_lock);
}

/* NULL if the address is not watched. */
static const Stack *last_store_to(const char *address) {
    const Watch *watch = watch_at(address);
    return watch ? &watch->last_store : NULL;
}

#else
static int step_count;
static int step_over_store(char *address, void *context) { return 0; }
static void start_watching(char *address, size_t bytes, char *low, char *high) {}
static void stop_watching(const char *address) {}
static const Stack *last_store_to(const char *address) { return NULL; }
#endif
