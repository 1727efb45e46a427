/* Part of host.c. It takes the place of glibc's allocator, to watch the ends of the blocks that a call allocates.

       | the block, full of poison | a margin of poison |

   So a scratch buffer is never zero by luck, a read past its end changes the result, and a write there is reported.
   Sanitizers and valgrind have allocators of their own, which do more. */
#if defined(__GLIBC__) && defined(HOST_WATCHES_HEAP)

enum { HEAP_POISON = 0x7B, HEAP_MARGIN_BYTES = 256, MOST_BLOCKS = 256, MOST_FILLED_BYTES = 1 << 20 };
enum { NO_MEMORY = 12 }; /* This does without <errno.h>, which -m32 often lacks. */

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

typedef struct { char *start, *watched; size_t size; } Block;
static Block blocks[MOST_BLOCKS]; /* Further blocks have a margin too, but nothing looks at it. */
static int block_count;
static Lock heap_lock;

static void check_block(Block block) {
    const char *end = block.start + block.size;
    if (*end == HEAP_POISON && !memcmp(end, end + 1, HEAP_MARGIN_BYTES - 1)) return;
    while (*end == HEAP_POISON) end++;
    report_access(HEAP, end - block.start, block.size, 1, last_store_to(end));
}

static void check_heap(void) {
    lock(&heap_lock);
    for (int b = 0; b < block_count; b++) check_block(blocks[b]);
    unlock(&heap_lock);
}

/* After a crash, the thread that holds the lock may be this one. */
static void check_heap_if_unlocked(void) {
    if (!heap_lock) check_heap();
}

static int is_watched(size_t size) { return watched.bytes && watched.buffer == HEAP && watched.block_bytes == size; }

/* A watchpoint takes the pages around its byte, which no other watchpoint may share. */
static size_t with_margin(size_t size) {
    const size_t margin = HEAP_MARGIN_BYTES + (is_watched(size) ? 3 * page : 0);
    return size < SIZE_MAX - margin ? size + margin : size;
}

/* The first `kept` bytes hold data already. */
static void *poisoned(char *start, size_t size, size_t kept) {
    if (!start || !is_in_call) return start;
    if (kept < size && size <= MOST_FILLED_BYTES) memset(start + kept, HEAP_POISON, size - kept);
    memset(start + size, HEAP_POISON, HEAP_MARGIN_BYTES);
    lock(&heap_lock);
    if (block_count < MOST_BLOCKS) {
        const Block block = {start, is_watched(size) ? start + watched.offset : NULL, size};
        blocks[block_count++] = block;
        if (block.watched) start_watching(block.watched, 1, start, start + with_margin(size));
    }
    unlock(&heap_lock);
    return start;
}

static void forget(void *start) {
    lock(&heap_lock);
    for (int b = block_count - 1; b >= 0; b--)
        if (blocks[b].start == start) {
            check_block(blocks[b]);
            if (blocks[b].watched) stop_watching(blocks[b].watched);
            blocks[b] = blocks[--block_count];
            break;
        }
    unlock(&heap_lock);
}

REPLACEMENT void *malloc(size_t size) { return poisoned(__libc_malloc(with_margin(size)), size, 0); }
REPLACEMENT void *memalign(size_t to, size_t size) { return poisoned(__libc_memalign(to, with_margin(size)), size, 0); }
REPLACEMENT void *aligned_alloc(size_t to, size_t size) { return memalign(to, size); }
REPLACEMENT int posix_memalign(void **start, size_t to, size_t size) {
    return (*start = memalign(to, size)) ? 0 : NO_MEMORY;
}

REPLACEMENT void *calloc(size_t count, size_t each) {
    if (each && count > SIZE_MAX / each) return NULL;
    return poisoned(__libc_calloc(1, with_margin(count * each)), count * each, SIZE_MAX);
}

REPLACEMENT void *realloc(void *start, size_t size) {
    forget(start);
    return poisoned(__libc_realloc(start, size || !start ? with_margin(size) : 0), size, start ? SIZE_MAX : 0);
}

REPLACEMENT void free(void *start) {
    forget(start);
    __libc_free(start);
}

#else
static void check_heap(void) {}
static void check_heap_if_unlocked(void) {}
#endif
