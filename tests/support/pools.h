// Short forms for tests that make pools of their own.
#ifndef TESTS_SUPPORT_POOLS_H_
#define TESTS_SUPPORT_POOLS_H_

#include "tests/support/fixture.h"

namespace tl::test {

using Pool = Handle<tl_pool, tl_pool_release>;

constexpr uint64_t kUnit = TL_BUFFER_ALIGNMENT;

inline uint64_t Aligned(uint64_t size) { return (size + kUnit - 1) / kUnit * kUnit; }

inline Pool NewPool(tl_device *device, uint64_t budget = 0, const char *label = nullptr,
                    tl_memory_kind kind = TL_MEMORY_DEVICE, uint32_t flags = 0) {
  auto options = Sized<tl_pool_options>();
  options.label = label;
  options.budget_bytes = budget;
  options.kind = kind;
  options.flags = flags;
  Pool pool;
  REQUIRE_OK(tl_pool_create(device, &options, pool.out()));
  return pool;
}

inline Buffer AllocIn(tl_pool *pool, tl_queue *queue, uint64_t size) {
  Buffer buffer;
  REQUIRE_OK(tl_queue_alloc(queue, pool, size, buffer.out()));
  return buffer;
}

inline Buffer ViewOf(tl_buffer *buffer, uint64_t offset, uint64_t size) {
  Buffer view;
  REQUIRE_OK(tl_buffer_view(buffer, offset, size, view.out()));
  return view;
}

inline tl_pool_stats StatsOf(tl_pool *pool) {
  auto stats = Sized<tl_pool_stats>();
  REQUIRE_OK(tl_pool_get_stats(pool, &stats));
  return stats;
}

inline uint64_t TrimTo(tl_pool *pool, uint64_t keep_bytes) {
  uint64_t released = 0;
  REQUIRE_OK(tl_pool_trim(pool, keep_bytes, &released));
  return released;
}

}  // namespace tl::test

#endif  // TESTS_SUPPORT_POOLS_H_
