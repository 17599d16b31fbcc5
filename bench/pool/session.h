// A new pool of one side, with a queue for each script that runs on it.
#ifndef BENCH_POOL_SESSION_H_
#define BENCH_POOL_SESSION_H_

#include "bench/pool/side.h"

typedef struct pool_session pool_session;

// Borrows the side and the scripts. Several scripts run at once, each on a thread of its own.
pool_session *pool_session_create(const pool_side *side, const pool_script *scripts, size_t count,
                                  uint64_t budget);

// Runs each script's opening, and its body `passes` times, while checking every address. Prints
// what was wrong. A script that has an opening must start this way.
bool pool_session_check(pool_session *session, const char *name, size_t passes);

// A contender, whose context is the session: each script goes on for that many pairs of steps,
// starting its body again at the end.
void pool_session_run(void *session, uint64_t pairs);

// Peak bytes reserved from the device, over the sum of the scripts' peaks. NAN if that sum is zero.
double pool_session_reserved(const pool_session *session);

// Runs the closings first.
void pool_session_free(pool_session *session);

#endif  // BENCH_POOL_SESSION_H_
