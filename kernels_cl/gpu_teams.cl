// GPU forward for large windows. TEAM work items fold interleaved cells of one window, then merge their
// folds through local memory. A team's members are ABREAST items apart, and the items between them work on
// the neighbouring channels, so reads are coalesced in either layout. PARTS work groups share each window.

kernel void gpu_teams(Numbers given, global const cell *restrict x, global cell *restrict y,
                      global void *restrict winners) {
    const Plan p = PLAN;
    local real values[GROUP];
    local int places[GROUP];
    const int item = get_local_id(0), member = item / ABREAST % TEAM, part = get_group_id(0) % PARTS;
    const coord offset = get_group_id(0) / PARTS * (GROUP / TEAM) + item / ABREAST / TEAM * ABREAST + item % ABREAST;
    const bool has_window = offset < window_count(&p);
    const Position at = position_of(has_window ? offset : 0, p.d.windows, p.h.windows, p.w.windows, CHANNELS);
    const Span d = span_of(&p.d, at.z), h = span_of(&p.h, at.y), w = span_of(&p.w, at.x);
    global const cell *plane = x + cell_offset(&p, at.plane, 0, 0, 0) + at.channel;

    // Taps are counted in the largest window, which makes these divisions ones by constants.
    const uint height = LESSER(H_KERNEL, H_SIZE), width = LESSER(W_KERNEL, W_SIZE);
    const uint taps = LESSER(D_KERNEL, D_SIZE) * height * width;
    Fold fold = empty_fold(&p);
    _Pragma("unroll 16") for (uint turn = 0; turn < CEIL_DIV(taps, TEAM * PARTS); turn++) {
        const uint tap = (turn * PARTS + part) * TEAM + member;
        const int i = tap / width / height, j = tap / width % height, k = tap % width;
        const bool is_real = (i < d.count) & (j < h.count) & (k < w.count);
        const int place = place_of(&p, d.first + i * D_DILATION, h.first + j * H_DILATION, w.first + k * W_DILATION);
        const real term = is_real ? term_of(&p, load_one(plane + (coord)place * CHANNELS)) : neutral(&p);
        fold = append(&p, fold, term, is_real ? place : -1);
    }

    UNROLL for (int distance = TEAM / 2; distance > 0; distance /= 2) {
        if (member >= distance && member < 2 * distance) {
            values[item] = value_of(&p, fold);
            if (WINNERS) places[item] = fold.place;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const int other = item + distance * ABREAST;
        if (member < distance) fold = merge(&p, fold, (Fold){values[other], 0, WINNERS ? places[other] : -1});
    }
    if (member == 0 && has_window && PARTS > 1) {
        store_part(y, winners, offset * PARTS + part, value_of(&p, fold), fold.place);
    } else if (member == 0 && has_window) {
        const Window window = window_of(d, h, w);
        fold = finish(&p, &window, fold, first_cell_of(&p, plane, d, h, w));
        store(y + offset, fold.value);
        store_winners(&p, winners, offset, &window, at.plane, at.channel, fold);
    }
}
