/* Part of host.c. It takes the place of glibc's allocator, to watch the ends of the blocks that a call allocates.

       | the block, full of poison | a margin of poison |

   So a scratch buffer is never zero by luck, a read past its end changes the result, and a write there is reported.
   Sanitizers and valgrind have allocators of their own, which do more. */
#if defined(__GLIBC__) && defined(HOST_WATCHES_HEAP)

enum { HEAP_POISON = 0x7B, HEAP_MARGIN_BYTES = 256, MOST_BLOCKS = 256, MOST_FILLED_BYTES = 1 << 20 };
enum { NO_MEMORY = 12 }; /* This does without <errno.h>, which -m32 often lacks. */

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

typedef struct { char *start; size_t size; } Block;
static Block blocks[MOST_BLOCKS]; /* Further blocks have a margin too, but nothing looks at it. */
static int block_count, is_in_call;
static volatile int heap_lock;

static void lock_heap(void) { while (__sync_lock_test_and_set(&heap_lock, 1)) sched_yield(); }
static void unlock_heap(void) { __sync_lock_release(&heap_lock); }

static void check_block(Block block) {
    const char *end = block.start + block.size;
    if (*end == HEAP_POISON && !memcmp(end, end + 1, HEAP_MARGIN_BYTES - 1)) return;
    while (*end == HEAP_POISON) end++;
    report_access(HEAP, end - block.start, block.size, 1);
}

static void check_heap(void) {
    lock_heap();
    for (int b = 0; b < block_count; b++) check_block(blocks[b]);
    unlock_heap();
}

static size_t with_margin(size_t size) { return size < SIZE_MAX - HEAP_MARGIN_BYTES ? size + HEAP_MARGIN_BYTES : size; }

/* The first `kept` bytes hold data already. */
static void *watched(char *start, size_t size, size_t kept) {
    if (!start || !is_in_call) return start;
    if (kept < size && size <= MOST_FILLED_BYTES) memset(start + kept, HEAP_POISON, size - kept);
    memset(start + size, HEAP_POISON, HEAP_MARGIN_BYTES);
    lock_heap();
    if (block_count < MOST_BLOCKS) blocks[block_count++] = (Block){start, size};
    unlock_heap();
    return start;
}

static void forget(void *start) {
    lock_heap();
    for (int b = block_count - 1; b >= 0; b--)
        if (blocks[b].start == start) {
            check_block(blocks[b]);
            blocks[b] = blocks[--block_count];
            break;
        }
    unlock_heap();
}

/* They are weak, since the code under test may bring an allocator of its own. */
#define ALLOCATOR __attribute__((weak, visibility("default")))

ALLOCATOR void *malloc(size_t size) { return watched(__libc_malloc(with_margin(size)), size, 0); }
ALLOCATOR void *memalign(size_t to, size_t size) { return watched(__libc_memalign(to, with_margin(size)), size, 0); }
ALLOCATOR void *aligned_alloc(size_t to, size_t size) { return memalign(to, size); }
ALLOCATOR int posix_memalign(void **start, size_t to, size_t size) { return (*start = memalign(to, size)) ? 0 : NO_MEMORY; }

ALLOCATOR void *calloc(size_t count, size_t each) {
    if (each && count > SIZE_MAX / each) return NULL;
    return watched(__libc_calloc(1, with_margin(count * each)), count * each, SIZE_MAX);
}

ALLOCATOR void *realloc(void *start, size_t size) {
    forget(start);
    return watched(__libc_realloc(start, size || !start ? with_margin(size) : 0), size, start ? SIZE_MAX : 0);
}

ALLOCATOR void free(void *start) {
    forget(start);
    __libc_free(start);
}

#else
static int is_in_call;
static void check_heap(void) {}
#endif
