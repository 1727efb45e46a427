/* The planted faults. POOL_FAULT names the one that is on; unset or "none" gives the right kernel.

   To add a batch: list its names in a BATCH_n macro, append that to FAULTS, test FAULT(name) where the kernel should
   go wrong, and give each fault a line in faults.jsonl.

   A witness there has its shape as batch, channels, pooled axes whatever the layout, and its op in PyTorch's terms.
   Its data is one of these, with z standard normal:
     normal     z                              negative       -1 - |z|
     positive   1 + |z|                        huge-negative  -1e32 * (1 + |z|)
     close      1 + z / 10000                  minus-inf      -inf everywhere
     ties       z rounded to a whole number    nan            z, with NaN in a tenth of the cells */
#ifndef MUTANTS_FAULTS_H
#define MUTANTS_FAULTS_H

#define BATCH_1(X) \
    X(plane_index_uint16) \
    X(pad_in_two_bits) \
    X(stride_capped_at_8) \
    X(dilated_start_clamped) \
    X(depth_dilation_from_height) \
    X(rows_ignore_stride_gap) \
    X(depth_overhang_counted) \
    X(border_ignores_divisor) \
    X(tap_counter_uint8) \
    X(large_divisor_off_by_one) \
    X(reciprocal_table_end) \
    X(start_lowest_finite) \
    X(volume_start_minus_1e30) \
    X(cell_offset_uint16) \
    X(staging_loses_a_tap) \
    X(corner_tile_skipped) \
    X(tile_halo_short) \
    X(tile_top_taken_for_padding) \
    X(tile_halo_ignores_dilation) \
    X(k2s2_ceil_corner_unpooled) \
    X(k3s2_overhang_counted) \
    X(k3s2_odd_width_pads_zero) \
    X(k3s1_corner_divisor) \
    X(k2s2_odd_width_pitch) \
    X(k2s2_tail_mask_of_7) \
    X(k2s2_row_counter_uint8) \
    X(k2s2_vector_drops_nan) \
    X(k3s2_strip_carry_lost) \
    X(k3s2_compares_in_half) \
    X(k3s1_tail_start_flt_min) \
    X(k3s1_band_repeats_row) \
    X(k3s1_ninth_in_half) \
    X(k1_one_stride_for_both) \
    X(k1_copy_ignores_divisor) \
    X(spp_narrow_map_clipped_once) \
    X(spp_13_reaches_short) \
    X(spp_start_lowest_half) \
    X(spp_9_ring_of_8) \
    X(lane_merge_drops_nan) \
    X(lane_tail_overlaps) \
    X(global_start_minus_1e9) \
    X(global_chunk_loses_last_cell) \
    X(global_mean_of_chunk_means) \
    X(global_7x7_reads_past_end) \
    X(global_count_uint16) \
    X(global_batch_tail_stuck) \
    X(audio_last_frame_divisor) \
    X(audio_frame_uint8) \
    X(audio_hop_ignores_gap) \
    X(audio_long_frame_starts_at_0) \
    X(audio_block_forgets_pad) \
    X(audio_position_int16) \
    X(nhwc_4_after_8_rereads) \
    X(nhwc_tail_drops_nan) \
    X(nhwc_last_block_not_reset) \
    X(nhwc_tail_starts_at_0) \
    X(nhwc_offset_uint16) \
    X(nhwc_rgb_stores_4_lanes) \
    X(nhwc_stem_divides_by_9) \
    X(nhwc_stem_tail_reads_block_0) \
    X(nhwc_stem_ceil_pads_zero) \
    X(nhwc_global_tail_undivided) \
    X(nhwc_global_sums_in_half) \
    X(nhwc_tile_reuses_window) \
    X(nhwc_fourth_image_is_third) \
    X(back_first_nan_wins) \
    X(back_k3s1_last_tie) \
    X(back_compares_in_half) \
    X(back_volume_starts_at_0) \
    X(back_minus_inf_has_no_winner) \
    X(back_argmax_int8) \
    X(back_index_uint16) \
    X(back_dilated_overwrites) \
    X(back_overhang_counted) \
    X(back_gaps_not_zeroed) \
    X(back_k3s2_dy_in_half) \
    X(back_seam_counted_twice) \
    X(back_tile_top_overwrites) \
    X(back_k2s2_tail_rereads_dy) \
    X(back_k2s2_ties_by_column) \
    X(back_k2s2_corner_not_zeroed) \
    X(back_global_ignores_divisor) \
    X(back_global_tail_lost) \
    X(back_nhwc_tail_last_tie) \
    X(back_nhwc_argmax_uint8) \
    X(back_nhwc_full_block_counts_pad) \
    X(back_nhwc_batch_tail_not_zeroed) \
    X(back_nhwc_channel_uint8)

#define BATCH_2(X) \
    X(k3s2_takes_width_dilation) \
    X(global_takes_padded_window) \
    X(worker_split_drops_planes) \
    X(slab_forgets_depth_pad) \
    X(cube_slices_taken_square) \
    X(global_chunks_merged_as_ints) \
    X(audio_head_rounds_down) \
    X(audio_running_sum_keeps_nan) \
    X(audio_unroll_remainder_of_3) \
    X(k3s1_pad_masked_by_product) \
    X(k2s2_wide_lanes_crossed) \
    X(k3s2_leftover_row_short) \
    X(k1s2_tail_takes_odd_cells) \
    X(spp_strip_halo_of_2) \
    X(nhwc_row_by_short_reciprocal) \
    X(nhwc_full_last_pass_skipped) \
    X(nhwc_starts_from_clamped_corner) \
    X(nhwc_global_spare_rows_zero) \
    X(back_global_ties_by_lane) \
    X(back_column_in_four_bits) \
    X(back_overlap_rounded_down) \
    X(back_last_slices_not_zeroed) \
    X(back_k2s2_mask_by_equality) \
    X(back_nhwc_scatter_undilated_rows)

#define FAULTS(X) BATCH_1(X) BATCH_2(X)

#define ENUMERATOR(name) FAULT_##name,
enum fault { FAULT_none, FAULTS(ENUMERATOR) FAULT_COUNT };
#undef ENUMERATOR

#endif
