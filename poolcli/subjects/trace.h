/* Part of host.c, for code built with -fsanitize-coverage=trace-pc,trace-cmp. The compiler then calls the functions
   below at the start of each basic block, and before each comparison.

   A place in the code is named by its distance from __sanitizer_cov_trace_pc, which is the same wherever the program
   is loaded. One call's edges and comparisons are collected in hash tables. Each block that ever ran is also marked in
   the file $POOLCLI_BLOCKS, which has a byte for each distance and outlives a crash. */

enum { SLOT_BITS = 16, SLOTS = 1 << SLOT_BITS, FIRST_PAIRS = 3, MOST_SWITCH_CASES = 64 };

/* `used` lists the slots that are taken. A table stops growing when it is half full. */
typedef struct { uint64_t keys[SLOTS]; uint32_t used[SLOTS], count; } Table;
/* The first few distinct pairs that a place compared, and the last, which is where a loop ended. */
typedef struct { int64_t pairs[FIRST_PAIRS + 1][2]; uint32_t count; } Compared;

static Table edges, comparisons;
static Compared compared[SLOTS];
static __thread uint32_t previous_block;
static int wants_comparisons;

void __sanitizer_cov_trace_pc(void);

static inline int32_t distance(void *address) {
#ifdef __arm__ /* The lowest bit of an address only says whether the code is Thumb. */
    return ((uintptr_t)address & ~1) - ((uintptr_t)__sanitizer_cov_trace_pc & ~1);
#else
    return (uintptr_t)address - (uintptr_t)__sanitizer_cov_trace_pc;
#endif
}
#define CALLER distance(__builtin_return_address(0))

/* Gives the key's slot, or -1 if there is no room. No key is 0. */
static inline int slot_of(Table *table, uint64_t key, int *is_new) {
    uint32_t slot = key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SLOT_BITS);
    while (table->keys[slot] && table->keys[slot] != key) slot = (slot + 1) % SLOTS;
    *is_new = !table->keys[slot];
    if (*is_new) {
        if (table->count >= SLOTS / 2) return -1;
        table->keys[slot] = key;
        table->used[__sync_fetch_and_add(&table->count, 1)] = slot;
    }
    return slot;
}

static void mark_block(int32_t block) {
    static char *middle;
    if (!middle) { /* Constructors run blocks before the host starts. */
        const int file = open(getenv("POOLCLI_BLOCKS"), O_RDWR);
        const off_t size = lseek(file, 0, SEEK_END);
        char *marks = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (marks == MAP_FAILED) abort();
        middle = marks + size / 2;
    }
    if (!middle[block]) middle[block] = 1;
}

void __sanitizer_cov_trace_pc(void) {
    const int32_t block = CALLER;
    int is_new;
    slot_of(&edges, (uint64_t)previous_block << 32 | (uint32_t)block, &is_new);
    if (is_new) mark_block(block);
    previous_block = block;
}

/* `branch` tells the cases of one switch apart. */
static inline void compare(int32_t place, uint32_t branch, int64_t a, int64_t b) {
    if (!wants_comparisons) return;
    int is_new;
    const int slot = slot_of(&comparisons, (uint64_t)branch << 32 | (uint32_t)place, &is_new);
    if (slot < 0) return;
    Compared *seen = &compared[slot];
    const uint32_t count = is_new ? 0 : seen->count, next = count < FIRST_PAIRS ? count : FIRST_PAIRS;
    if (count <= FIRST_PAIRS)
        for (uint32_t i = 0; i < count; i++)
            if (seen->pairs[i][0] == a && seen->pairs[i][1] == b) return;
    seen->pairs[next][0] = a;
    seen->pairs[next][1] = b;
    seen->count = next + 1;
}

/* A number past 32 bits is no size. It is often an address, which would differ from run to run. */
static inline void compare_wide(int32_t place, int64_t a, int64_t b) {
    if (a == (int32_t)a && b == (int32_t)b) compare(place, 0, a, b);
}

void __sanitizer_cov_trace_cmp1(uint8_t a, uint8_t b) { compare(CALLER, 0, (int8_t)a, (int8_t)b); }
void __sanitizer_cov_trace_cmp2(uint16_t a, uint16_t b) { compare(CALLER, 0, (int16_t)a, (int16_t)b); }
void __sanitizer_cov_trace_cmp4(uint32_t a, uint32_t b) { compare(CALLER, 0, (int32_t)a, (int32_t)b); }
void __sanitizer_cov_trace_cmp8(uint64_t a, uint64_t b) { compare_wide(CALLER, a, b); }
void __sanitizer_cov_trace_const_cmp1(uint8_t a, uint8_t b) { compare(CALLER, 0, (int8_t)a, (int8_t)b); }
void __sanitizer_cov_trace_const_cmp2(uint16_t a, uint16_t b) { compare(CALLER, 0, (int16_t)a, (int16_t)b); }
void __sanitizer_cov_trace_const_cmp4(uint32_t a, uint32_t b) { compare(CALLER, 0, (int32_t)a, (int32_t)b); }
void __sanitizer_cov_trace_const_cmp8(uint64_t a, uint64_t b) { compare_wide(CALLER, a, b); }
/* GCC also calls these. Floats are data, not sizes. */
void __sanitizer_cov_trace_cmpf(float a, float b) {}
void __sanitizer_cov_trace_cmpd(double a, double b) {}

static int64_t sign_extended(uint64_t number, uint64_t bits) { return (int64_t)(number << (64 - bits)) >> (64 - bits); }

/* `cases` holds their number, their width in bits, and then their values. */
void __sanitizer_cov_trace_switch(uint64_t value, uint64_t *cases) {
    for (uint32_t i = 0; i < cases[0] && i < MOST_SWITCH_CASES; i++)
        compare(CALLER, i, sign_extended(cases[2 + i], cases[1]), sign_extended(value, cases[1]));
}

static void clear(Table *table) {
    while (table->count) table->keys[table->used[--table->count]] = 0;
}

/* Adds to the reply the number of edges, the edges, and then three numbers for each comparison. */
static void add_trace(void) {
    add_number(edges.count);
    for (uint32_t i = 0; i < edges.count; i++) add_number(edges.keys[edges.used[i]]);
    for (uint32_t i = 0; i < comparisons.count; i++) {
        const uint32_t slot = comparisons.used[i];
        for (uint32_t pair = 0; pair < compared[slot].count; pair++) {
            add_number((uint32_t)comparisons.keys[slot]);
            add_number(compared[slot].pairs[pair][0]);
            add_number(compared[slot].pairs[pair][1]);
        }
    }
    clear(&edges);
    clear(&comparisons);
}
