#include "bench/pool/session.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/pool/ranges.h"

enum { CACHE_LINE = 64 };

typedef struct player {
  pool_session *session;
  const pool_script *script;
  pool_lane lane;
  size_t next;  // In the body.
  pthread_t thread;
} player;

struct pool_session {
  const pool_side *side;
  void *pool;
  player *players;
  size_t count;
  pool_ranges ranges;
  // What every player does now, and how much of it.
  void (*task)(player *self, uint64_t amount);
  uint64_t amount;
};

pool_session *pool_session_create(const pool_side *side, const pool_script *scripts, size_t count,
                                  uint64_t budget) {
  pool_session *session = bench_alloc(1, sizeof(pool_session));
  *session = (pool_session){.side = side,
                            .pool = side->create_pool(side->context, budget),
                            .players = bench_alloc(count, sizeof(player)),
                            .count = count,
                            .ranges.lock = PTHREAD_MUTEX_INITIALIZER};
  for (size_t i = 0; i < count; ++i) {
    // The spare slots keep different threads' arrays off each other's cache lines.
    const size_t slots = scripts[i].slots + CACHE_LINE / sizeof(uint64_t);
    session->players[i] = (player){.session = session,
                                   .script = &scripts[i],
                                   .lane = {.context = side->context,
                                            .pool = session->pool,
                                            .addresses = bench_alloc(slots, sizeof(uint64_t)),
                                            .buffers = bench_alloc(slots, sizeof(tl_buffer *))}};
    side->create_queue(&session->players[i].lane);
  }
  return session;
}

static void *perform(void *context) {
  player *self = context;
  const pool_session *session = self->session;
  if (session->side->enter_thread) session->side->enter_thread(session->side->context);
  session->task(self, session->amount);
  session->side->finish(&self->lane);
  return NULL;
}

static void perform_all(pool_session *session, void (*task)(player *, uint64_t), uint64_t amount) {
  session->task = task;
  session->amount = amount;
  for (size_t i = 1; i < session->count; ++i) {
    const int code =
        pthread_create(&session->players[i].thread, NULL, perform, &session->players[i]);
    if (code != 0) bench_exit(BENCH_EXIT_FAILED, "cannot start a thread: %s", strerror(code));
  }
  perform(&session->players[0]);
  for (size_t i = 1; i < session->count; ++i) pthread_join(session->players[i].thread, NULL);
}

// A range counts from after its alloc to before its free, so other threads raise no false alarm.
static void play_checked(player *self, const pool_steps *steps) {
  pool_session *session = self->session;
  for (size_t i = 0; i < steps->count; ++i) {
    const pool_step *step = &steps->items[i];
    const uint64_t *address = &self->lane.addresses[step->slot];
    if (step->frees) pool_ranges_remove(&session->ranges, *address);
    session->side->play(&self->lane, step, 1);
    if (!step->frees) pool_ranges_add(&session->ranges, *address, step->bytes);
  }
}

static void check(player *self, uint64_t passes) {
  play_checked(self, &self->script->opening);
  for (uint64_t i = 0; i < passes; ++i) play_checked(self, &self->script->body);
}

bool pool_session_check(pool_session *session, const char *name, size_t passes) {
  perform_all(session, check, passes);
  pool_ranges_free(&session->ranges);
  if (!session->ranges.wrong) return true;
  bench_warn("%s: wrong address from %s: %s", name, session->side->name,
             session->ranges.first_wrong.message);
  return false;
}

static void go_on(player *self, uint64_t pairs) {
  const pool_steps *body = &self->script->body;
  for (uint64_t left = 2 * pairs; left > 0;) {
    const size_t count = left < body->count - self->next ? left : body->count - self->next;
    self->session->side->play(&self->lane, body->items + self->next, count);
    self->next = (self->next + count) % body->count;
    left -= count;
  }
}

void pool_session_run(void *session, uint64_t pairs) { perform_all(session, go_on, pairs); }

double pool_session_reserved(const pool_session *session) {
  double requested = 0;
  for (size_t i = 0; i < session->count; ++i) {
    requested += (double)session->players[i].script->peak_bytes;
  }
  if (requested == 0) return NAN;
  return (double)session->side->peak_reserved(session->side->context, session->pool) / requested;
}

void pool_session_free(pool_session *session) {
  const pool_side *side = session->side;
  for (player *each = session->players; each < session->players + session->count; ++each) {
    const pool_steps *closing = &each->script->closing;
    if (closing->count) side->play(&each->lane, closing->items, closing->count);
    side->finish(&each->lane);
  }
  side->destroy_pool(side->context, session->pool);
  for (player *each = session->players; each < session->players + session->count; ++each) {
    side->destroy_queue(&each->lane);
    free(each->lane.addresses);
    free(each->lane.buffers);
  }
  free(session->players);
  free(session);
}
