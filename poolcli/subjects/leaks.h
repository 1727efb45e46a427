/* Part of host.c. LeakSanitizer and valgrind look for leaks when a program ends, which names no case. So the host asks
   them after each call that left more memory allocated than it found. Without either, these functions do nothing. */
#if defined(__GLIBC__) && __has_include(<valgrind/memcheck.h>)
#include <malloc.h>
#include <valgrind/memcheck.h>
#define HOST_KNOWS_VALGRIND
#endif

__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);
__attribute__((weak)) int __lsan_do_recoverable_leak_check(void);

static int is_under_valgrind(void) {
#ifdef HOST_KNOWS_VALGRIND
    return RUNNING_ON_VALGRIND;
#else
    return 0;
#endif
}

static size_t allocated_bytes(void) {
#ifdef HOST_KNOWS_VALGRIND
    if (RUNNING_ON_VALGRIND) return mallinfo().uordblks;
#endif
    return __sanitizer_get_current_allocated_bytes ? __sanitizer_get_current_allocated_bytes() : 0;
}

static void report_leaks(void) {
#ifdef HOST_KNOWS_VALGRIND
    VALGRIND_DO_ADDED_LEAK_CHECK;
#endif
    if (__lsan_do_recoverable_leak_check) __lsan_do_recoverable_leak_check();
}
