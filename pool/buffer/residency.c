#include "pool/buffer/residency.h"

enum { SEGMENTS = 64 };

// A hint costs more than moving this much.
#define SMALLEST_SEGMENT (64 * TL_KIB)

static uint64_t segment_size(const tl_buffer *buffer) {
  return tl_round_up(tl_ceil_div(buffer->size, SEGMENTS), SMALLEST_SEGMENT);
}

static uint64_t below(uint64_t segment) {
  return segment < SEGMENTS ? (UINT64_C(1) << segment) - 1 : UINT64_MAX;
}

static uint64_t touched(const tl_buffer *buffer, uint64_t offset, uint64_t size) {
  const uint64_t segment = segment_size(buffer);
  return below(tl_ceil_div(offset + size, segment)) & ~below(offset / segment);
}

uint64_t tl_residency_mark(tl_buffer *buffer, uint64_t offset, uint64_t size) {
  const uint64_t wanted = touched(buffer, offset, size);
  // Queues that share resident weights only read the bits.
  if (!(wanted & ~atomic_load_explicit(&buffer->resident, memory_order_relaxed))) {
    return 0;
  }
  return wanted & ~atomic_fetch_or_explicit(&buffer->resident, wanted, memory_order_relaxed);
}

void tl_residency_next_range(const tl_buffer *buffer, uint64_t *segments, uint64_t *out_offset,
                             uint64_t *out_size) {
  const uint64_t first = (uint64_t)__builtin_ctzll(*segments);
  const uint64_t gaps = ~(*segments | below(first));
  const uint64_t end = gaps ? (uint64_t)__builtin_ctzll(gaps) : SEGMENTS;
  *segments &= ~below(end);
  *out_offset = first * segment_size(buffer);
  *out_size = tl_min(end * segment_size(buffer), buffer->size) - *out_offset;
}

void tl_residency_add(tl_buffer *buffer, uint64_t offset, uint64_t size) {
  const uint64_t segment = segment_size(buffer);
  const uint64_t end = offset + size == buffer->size ? SEGMENTS : (offset + size) / segment;
  atomic_fetch_or_explicit(&buffer->resident, below(end) & ~below(tl_ceil_div(offset, segment)),
                           memory_order_relaxed);
}

void tl_residency_forget(tl_buffer *buffer, uint64_t offset, uint64_t size) {
  atomic_fetch_and_explicit(&buffer->resident, ~touched(buffer, offset, size),
                            memory_order_relaxed);
}
