// Short forms for tests of elastic pools.
#ifndef TESTS_SUPPORT_ELASTIC_H_
#define TESTS_SUPPORT_ELASTIC_H_

#include "tests/support/pools.h"

namespace tl::test {

constexpr uint64_t kPage = 2 * kMiB;

inline tl_pool_options ElasticOptions(uint64_t pages) {
  auto options = Sized<tl_pool_options>();
  options.label = "stretchy";
  options.flags = TL_POOL_ELASTIC;
  options.budget_bytes = pages * kPage;
  options.page_bytes = kPage;
  return options;
}

// With a budget of this many pages, or none.
inline Pool NewElasticPool(tl_device *device, uint64_t pages = 0, uint32_t more_flags = 0) {
  tl_pool_options options = ElasticOptions(pages);
  options.flags |= more_flags;
  Pool pool;
  REQUIRE_OK(tl_pool_create(device, &options, pool.out()));
  return pool;
}

inline Buffer Growable(tl_pool *pool, tl_queue *queue, uint64_t max_size, uint64_t size = 0) {
  Buffer buffer;
  REQUIRE_OK(tl_queue_reserve(queue, pool, max_size, buffer.out()));
  REQUIRE_OK(tl_queue_resize(queue, buffer, size));
  return buffer;
}

// Bytes on both sides of a page's end: enough to tell pages apart, and quick on the emulator.
inline Buffer Seam(tl_buffer *buffer, uint64_t page = 1) {
  return ViewOf(buffer, page * kPage - 64, 128);
}

}  // namespace tl::test

#endif  // TESTS_SUPPORT_ELASTIC_H_
