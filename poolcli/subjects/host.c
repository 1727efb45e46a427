/* Calls the functions of poolcli.h in a shared library, for as long as poolcli sends cases.

       host LIBRARY REQUESTS REPLIES    (the last two are file descriptors)

   Every buffer lies between pages that cannot be touched. Each call is made twice: with the buffers against the
   pages before them, and then, as far as their alignment allows, against the pages after them. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "poolcli.h"

enum { FORWARD, BACKWARD, INDICES, TASKS };
enum { X, DY, RESULT, BUFFERS };
enum { GUARD = 1 << 24, ALIGNMENT = 16, POISON = 0x7B };

typedef struct { int64_t task, bytes[BUFFERS]; poolcli_case c; } Request;
/* `stray` is the buffer that was missed, or -1; `offset` counts from its start. */
typedef struct { int64_t status, nanoseconds, stray, offset, wrote; } Reply;
typedef struct { char *pages, *data, *given; size_t room, mapped, given_room; } Buffer;

static Buffer buffers[BUFFERS];
static Reply reply;
static size_t page;
static FILE *replies;
static struct sigaction earlier[2];

static void send(const void *data, size_t bytes) {
    if (fwrite(data, 1, bytes, replies) != bytes || fflush(replies)) _exit(1);
}

static void note_stray(int buffer, const char *address, int wrote) {
    if (reply.stray >= 0 && reply.wrote >= wrote) return;
    reply.stray = buffer;
    reply.offset = address - buffers[buffer].data;
    reply.wrote = wrote;
}

/* A guard page is first made readable, so a second fault at the same address tells a write from a read. */
static void on_fault(int number, siginfo_t *info, void *context) {
    static char *readable;
    char *address = (char *)info->si_addr;
    (void)context;
    for (int b = 0; b < BUFFERS; b++) {
        const Buffer *buffer = &buffers[b];
        if (!buffer->pages || address < buffer->pages - GUARD || address >= buffer->pages + buffer->room + GUARD)
            continue;
        const int wrote = address == readable || (address >= buffer->pages && address < buffer->pages + buffer->room);
        note_stray(b, address, wrote);
        if (wrote) {
            send(&reply, sizeof reply);
            _exit(1);
        }
        readable = address;
        mprotect(address - (size_t)address % page, page, PROT_READ);
        return;
    }
    sigaction(number, &earlier[number == SIGBUS], NULL); /* it faults again, for a sanitizer or the system to tell */
}

static void place(Buffer *buffer, size_t bytes, int at_end) {
    const size_t room = (bytes + page - 1) / page * page + page;
    if (room < buffer->room) mprotect(buffer->pages + room, buffer->room - room, PROT_NONE);
    if (room > buffer->mapped) { /* it never shrinks, since fresh pages cost more than most kernels do */
        if (buffer->pages) munmap(buffer->pages - GUARD, buffer->mapped + 2 * GUARD);
        char *all = (char *)mmap(NULL, room + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
        if (all == MAP_FAILED) abort();
        buffer->pages = all + GUARD;
        buffer->mapped = room;
    }
    buffer->room = room;
    mprotect(buffer->pages, room, PROT_READ | PROT_WRITE);
    memset(buffer->pages, POISON, room);
    buffer->data = buffer->pages + (at_end ? (room - bytes) / ALIGNMENT * ALIGNMENT : 0);
    if (!buffer->given) return;
    memcpy(buffer->data, buffer->given, bytes);
    mprotect(buffer->pages, room, PROT_READ);
}

static void call(void *function, const Request *request, int at_end) {
    for (int b = 0; b < BUFFERS; b++) place(&buffers[b], request->bytes[b], at_end);
    const poolcli_case c = request->c;
    const Buffer *result = &buffers[RESULT];
    struct timespec start, stop;
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (request->task == BACKWARD)
        reply.status = ((int (*)(const poolcli_case *, const void *, const void *, void *))function)(
            &c, buffers[X].data, buffers[DY].data, result->data);
    else
        reply.status = ((int (*)(const poolcli_case *, const void *, void *))function)(
            &c, buffers[X].data, result->data);
    clock_gettime(CLOCK_MONOTONIC, &stop);
    reply.nanoseconds = (stop.tv_sec - start.tv_sec) * 1000000000LL + stop.tv_nsec - start.tv_nsec;
    for (const char *at = result->data + request->bytes[RESULT]; at < result->pages + result->room; at++)
        if (*at != POISON) note_stray(RESULT, at, 1);
    for (const char *at = result->pages; at < result->data; at++)
        if (*at != POISON) note_stray(RESULT, at, 1);
}

static void catch_faults(void) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &earlier[0]);
    sigaction(SIGBUS, &action, &earlier[1]);
}

int main(int count, char **words) {
    static const char *const names[TASKS] = {"pool_forward", "pool_backward", "pool_indices"};
    if (count != 4) return 2;
    FILE *requests = fdopen(atoi(words[2]), "rb");
    replies = fdopen(atoi(words[3]), "wb");
    page = sysconf(_SC_PAGESIZE);
    setvbuf(stdout, NULL, _IONBF, 0);
    void *library = dlopen(words[1], RTLD_NOW), *functions[TASKS];
    if (!library) {
        puts(dlerror());
        return 2;
    }
    char present[TASKS];
    for (int task = 0; task < TASKS; task++) present[task] = (functions[task] = dlsym(library, names[task])) != NULL;
    send(present, sizeof present);
    catch_faults();
    Request request;
    while (fread(&request, sizeof request, 1, requests) == 1) {
        for (int b = X; b < RESULT; b++) {
            if ((size_t)request.bytes[b] >= buffers[b].given_room)
                buffers[b].given = (char *)realloc(buffers[b].given, buffers[b].given_room = request.bytes[b] + 1);
            if (fread(buffers[b].given, 1, request.bytes[b], requests) != (size_t)request.bytes[b]) return 1;
        }
        const Reply clean = {0, 0, -1, 0, 0};
        reply = clean;
        for (int at_end = 0; at_end < 2 && reply.stray < 0 && !reply.status; at_end++)
            call(functions[request.task], &request, at_end);
        send(&reply, sizeof reply);
        if (reply.stray >= 0) _exit(1);
        if (!reply.status) send(buffers[RESULT].data, request.bytes[RESULT]);
    }
    _exit(0);
}
