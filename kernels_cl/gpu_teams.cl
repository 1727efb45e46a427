// GPU forward for large windows. A team of TEAM work items reduces one window, and then merges its accumulators as a
// tree, through local memory.
//
// The members take interleaved taps: in a team of 4, member 1 takes taps 1, 5, 9 and so on. They are SPACING work items
// apart, and the items between them work on the neighbouring channels, so reads are coalesced in either layout. Where
// windows are too few to fill the device, PARTS work groups share each, and general_merge finishes it.

kernel void gpu_teams(Numbers given, global const cell *restrict x, global cell *restrict y,
                      global void *restrict winners) {
    const Plan p = PLAN;
    local real values[GROUP];
    local int places[GROUP];
    const int item = get_local_id(0), member = item / SPACING % TEAM, part = get_group_id(0) % PARTS;
    const coord offset = get_group_id(0) / PARTS * (GROUP / TEAM) + item / SPACING / TEAM * SPACING + item % SPACING;
    const bool has_window = offset < window_count(&p);
    const Position at = position_of(has_window ? offset : 0, p.d.windows, p.h.windows, p.w.windows, CHANNELS);
    const Span d = span_of(&p.d, at.z), h = span_of(&p.h, at.y), w = span_of(&p.w, at.x);
    global const cell *plane = x + cell_offset(&p, at.plane, 0, 0, 0) + at.channel;

    // Taps are counted in the largest window, which makes these divisions ones by constants.
    const uint height = LESSER(H_KERNEL, H_SIZE), width = LESSER(W_KERNEL, W_SIZE);
    const uint taps = LESSER(D_KERNEL, D_SIZE) * height * width;
    Accumulator acc = empty_accumulator(&p);
    _Pragma("unroll 16") for (uint pass = 0; pass < CEIL_DIV(taps, TEAM * PARTS); pass++) {
        const uint tap = (pass * PARTS + part) * TEAM + member;
        const int i = tap / width / height, j = tap / width % height, k = tap % width;
        const bool is_real = (i < d.count) & (j < h.count) & (k < w.count);
        const int place = place_of(&p, d.first + i * D_DILATION, h.first + j * H_DILATION, w.first + k * W_DILATION);
        const real term = is_real ? term_of(&p, load_one(plane + (coord)place * CHANNELS)) : neutral(&p);
        acc = append(&p, acc, term, is_real ? place : -1);
    }

    UNROLL for (int distance = TEAM / 2; distance > 0; distance /= 2) {
        if (member >= distance && member < 2 * distance) {
            values[item] = value_of(&p, acc);
            if (WINNERS) places[item] = acc.place;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const int other = item + distance * SPACING;
        if (member < distance) acc = merge(&p, acc, (Accumulator){values[other], 0, WINNERS ? places[other] : -1});
    }
    if (member == 0 && has_window && PARTS > 1) {
        store_part(y, winners, offset * PARTS + part, value_of(&p, acc), acc.place);
    } else if (member == 0 && has_window) {
        const Window window = window_of(d, h, w);
        acc = finish(&p, &window, acc, first_cell_of(&p, plane, d, h, w));
        store(y + offset, acc.value);
        store_winners(&p, winners, offset, &window, at.plane, at.channel, acc);
    }
}
