// Episodes on one small elastic pool, which all threads overdraw and any may put to sleep.
#ifndef BENCH_STRESS_ELASTIC_H_
#define BENCH_STRESS_ELASTIC_H_

#include "bench/stress/rig.h"

enum { STRESS_PAGE_BYTES = 2 << 20, STRESS_ELASTIC_PAGES = 10 };

// Allocates, resizes and releases a few buffers on two new queues, each right behind a late read of
// the tag at its end. Fails the run if a tag that is read is not the one that was written.
void stress_elastic_episode(stress_rig *rig, tl_pool *pool, uint64_t seed);

#endif  // BENCH_STRESS_ELASTIC_H_
