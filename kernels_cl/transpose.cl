// From (plane, row, column) to (plane, column, row) on a CPU, in blocks that stay in the first-level cache.

#define LESSER(a, b) ((a) < (b) ? (a) : (b))

kernel void transpose(global const CELL *restrict x, global CELL *restrict result, long planes, long rows,
                      long columns) {
    const long down = rows < 16 ? rows : columns < 16 ? 1024 : 64, across = rows < 16 ? 1024 : 16;
    const long bands = (rows + down - 1) / down, blocks = (columns + across - 1) / across;
    const long all_blocks = planes * bands * blocks, item = get_global_id(0), items = get_global_size(0);
    for (long block = all_blocks * item / items; block < all_blocks * (item + 1) / items; block++) {
        const long plane = block / blocks / bands * rows * columns;
        const long top = block / blocks % bands * down, left = block % blocks * across;
        const long bottom = LESSER(top + down, rows), right = LESSER(left + across, columns);
        if (rows < 16)
            for (long row = top; row < bottom; row++)
                for (long column = left; column < right; column++)
                    result[plane + column * rows + row] = x[plane + row * columns + column];
        else
            for (long column = left; column < right; column++)
                for (long row = top; row < bottom; row++)
                    result[plane + column * rows + row] = x[plane + row * columns + column];
    }
}
