// The steps that use elastic pools.
#include "tests/support/elastic.h"
#include "tests/sweep/steps.h"

namespace tl::test {
namespace {

Pool NewPool(Trial &t, uint64_t pages) {
  const tl_pool_options options = ElasticOptions(pages);
  Pool pool;
  TRY(t, tl_pool_create(t.device, &options, pool.out()));
  return pool;
}

// The last float of a page.
Buffer End(Trial &t, tl_buffer *buffer, uint64_t page) {
  Buffer view;
  TRY(t, tl_buffer_view(buffer, page * kPage - 4, 4, view.out()));
  return view;
}

void Write(Trial &t, tl_queue *queue, tl_buffer *target, float value) {
  const auto list = t.NewList();
  t.Fill(list, target, value);
  t.Submit(queue, list);
}

}  // namespace

void MovingPages(Trial &t) {
  const Pool pool = NewPool(t, 3);
  Buffer pages[3], moved;
  for (Buffer &page : pages) {
    TRY(t, tl_queue_alloc(t.q1, pool, kPage, page.out()));
    Write(t, t.q1, End(t, page, 1), 1);
  }
  pages[0] = {}, pages[2] = {};
  TRY(t, tl_queue_alloc(t.q2, pool, 2 * kPage, moved.out()));
  Write(t, t.q2, End(t, moved, 2), 2);
  t.Expect(t.q1, {}, End(t, pages[1], 1), FromFloats({1}));
  t.Expect(t.q2, {}, End(t, moved, 2), FromFloats({2}));
}

void GrowingAndShrinking(Trial &t) {
  const Pool pool = NewPool(t, 3);
  Buffer cache, heir;
  TRY(t, tl_queue_reserve(t.q1, pool, 4 * kPage, cache.out()));
  TRY(t, tl_queue_resize(t.q1, cache, kPage));
  if (!t.Note(tl_queue_resize(t.q1, cache, 3 * kPage), "tl_queue_resize")) {
    EXPECT_EQ(tl_buffer_current_size(cache), kPage);
    return;
  }
  const auto list = t.NewList();
  t.Fill(list, End(t, cache, 1), 1);
  t.Fill(list, End(t, cache, 3), 3);
  TRY(t, tl_list_resize(list, cache, kPage));
  t.Submit(t.q1, list);
  // If that has failed, the budget would be the reason for the next refusal.
  TRY(t, tl_queue_finish(t.q1, kTimeout));
  TRY(t, tl_queue_alloc(t.q2, pool, 2 * kPage, heir.out()));
  heir = {};
  TRY(t, tl_queue_resize(t.q2, cache, 3 * kPage));
  t.Expect(t.q1, {}, End(t, cache, 1), FromFloats({1}));
}

void SleepAndWake(Trial &t) {
  const Pool pool = NewPool(t, 0);
  Buffer x, cache;
  TRY(t, tl_queue_alloc(t.q1, pool, kPage, x.out()));
  TRY(t, tl_queue_reserve(t.q1, pool, kPage, cache.out()));
  TRY(t, tl_queue_resize(t.q1, cache, kPage));
  Write(t, t.q1, End(t, x, 1), 1);
  Write(t, t.q1, End(t, cache, 1), 2);
  // A sleep that fails leaves the pool awake, and a wake that fails can be tried again.
  t.Note(tl_pool_sleep(pool, TL_SLEEP_KEEP), "tl_pool_sleep");
  if (!t.Note(tl_pool_wake(pool), "tl_pool_wake")) {
    TRY(t, tl_pool_wake(pool));
  }
  t.Expect(t.q1, {}, End(t, x, 1), FromFloats({1}));
  t.Expect(t.q1, {}, End(t, cache, 1), FromFloats({2}));
}

}  // namespace tl::test
