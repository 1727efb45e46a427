/* Pooling with windows of one cell, and the fault that $COPY_FAULT names. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "poolcli.h"

static int is(const char *fault) { return getenv("COPY_FAULT") && !strcmp(getenv("COPY_FAULT"), fault); }

static size_t bytes_of(const poolcli_case *c) {
    static const int widths[] = {4, 1, 1, 2, 2, 4, 4, 8, 8, 8, 2, 2};
    return (size_t)widths[c->dtype] * c->batch * c->channels * c->input[0] * c->input[1] * c->input[2];
}

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + depth; }

static void overflow_at_exit(void) {
    volatile int most = INT_MAX;
    most = most + 1;
}

static int last_length;
static void *volatile kept;

int pool_forward(const poolcli_case *c, const void *in, void *out) {
    volatile char *x = (char *)in, *y = out;
    volatile int length = c->input[0];
    const size_t n = bytes_of(c);
    const int length_before = last_length;
    last_length = length;
    if (c->kind == POOLCLI_MIN || (is("declines-unaligned") && (uintptr_t)in % 64)) return POOLCLI_UNSUPPORTED;
    if (is("describes"))
        return printf("%d %d%d%d %d %g %g %d\n", (int)c->windows, (int)c->adaptive[0], (int)c->adaptive[1],
                      (int)c->adaptive[2], (int)c->output_zero_point, c->scale, c->power, (int)c->kernel[0]), 1;
    if (is("adds-to-junk")) {
        for (size_t i = 0; i < n / 4; i++) ((float *)out)[i] = ((const float *)in)[i] + 0 * ((float *)out)[i];
        return 0;
    }
    memcpy(out, in, n);
    if (is("writes-after")) y[n] = 1;
    if (is("copies-too-much")) y[n] = x[n];
    if (is("writes-before")) y[-1] = 1;
    if (is("writes-far")) y[n + 100000] = 1;
    if (is("reads-after")) length = x[n];
    if (is("reads-before")) length = x[-1];
    if (is("changes-x")) x[0] = x[0];
    if (is("unaligned-writes-after") && (uintptr_t)out % 64 == 12) y[n] = 1;
    if (is("needs-32") && ((uintptr_t)in % 32 || (uintptr_t)out % 32)) abort();
    if (is("null")) *(volatile int *)kept = 1;
    if (is("raises")) raise(SIGSEGV);
    if (is("exits")) exit(0);
    if (is("returns")) return puts("my reason"), 5;
    if (is("hangs")) while (length == 9) {}
    if (is("forks")) length = fork();
    if (is("closes")) close(1), close(2);
    if (is("floods")) for (int i = 0; i < 30; i++) printf("%9999d\n", i);
    if (is("stale") && length_before == 3) y[0]++;
    if (is("overflows") && length > 4) length = length + INT_MAX;
    if (is("overflows-at-exit")) atexit(overflow_at_exit);
    if (is("leaks") && length > 4) kept = malloc(length), kept = NULL;
    if (is("keeps")) kept = realloc(kept, 1000 * length);
    if (is("overruns-heap")) kept = malloc(length), length = ((volatile char *)kept)[length], free(kept), kept = NULL;
    if (is("recurses")) return recurse(0);
    return 0;
}

int pool_backward(const poolcli_case *c, const void *x, const void *dy, void *dx) {
    if (c->kind == POOLCLI_MAX) return POOLCLI_UNSUPPORTED;
    memcpy(dx, dy, bytes_of(c));
    if (is("stale") && last_length != c->input[0]) ++*(char *)dx;
    return is("backward-reads-after") ? ((const volatile char *)dy)[bytes_of(c)] : 0;
}

int main(void) { return 1; } /* People keep their own test in the same file. */
