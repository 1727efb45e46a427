// How a CPU kernel divides its work among its work items: each takes one stretch.
//
// The items may run on two devices, so their number is an argument. The first may begin before the others, and takes
// `lead` 256ths more than each of them.

typedef struct { long start, stop; } Stretch;

static long work_before(long item, long count, long items, long lead) {
    return item ? count * (256 * item + lead) / (256 * items + lead) : 0;
}

static Stretch stretch_of(long item, long count, long items, long lead) {
    return (Stretch){work_before(item, count, items, lead), work_before(item + 1, count, items, lead)};
}

// This item's part of `count` units of work, in a kernel whose first argument is `given`.
#define OWN_STRETCH(count) stretch_of(get_global_id(0), count, given.items, given.lead)
