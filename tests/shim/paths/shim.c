#include "tests/shim/paths/shim.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "kernels/gemv/parameter.h"
#include "kernels/hopper/hopper.h"

// A parked submission is planned by whichever thread releases it.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static shim_shape wanted;
static bool forcing;
static char path[128];

void shim_force_shape(const shim_shape *shape) {
  pthread_mutex_lock(&lock);
  forcing = shape != NULL;
  wanted = shape ? *shape : wanted;
  pthread_mutex_unlock(&lock);
}

const char *shim_take_path(void) {
  static _Thread_local char taken[sizeof path];
  pthread_mutex_lock(&lock);
  memcpy(taken, path, sizeof path);
  path[0] = 0;
  pthread_mutex_unlock(&lock);
  return taken;
}

#define NOTE_PATH(...)                                                        \
  (pthread_mutex_lock(&lock), (void)snprintf(path, sizeof path, __VA_ARGS__), \
   pthread_mutex_unlock(&lock))

static uint32_t given_or_up_to(uint32_t given, uint32_t most) {
  wanted.seed = wanted.seed * UINT64_C(6364136223846793005) + 1;
  return given ? given : 1 + (uint32_t)(wanted.seed >> 33) % most;
}

static tl_hopper_shape draw(void) {
  const uint32_t room = given_or_up_to(wanted.room, SHIM_DOUBLED);
  tl_hopper_shape shape = {.small = room > SHIM_LARGE, .doubled = room == SHIM_DOUBLED};
  shape.slices = (uint8_t)given_or_up_to(wanted.slices, 2);
  shape.swapped = given_or_up_to(wanted.side, 2) == SHIM_B_ON_M_SIDE;
  shape.team_m = (uint8_t)(wanted.team_m ? wanted.team_m : 1U << given_or_up_to(0, 5) / 2);
  shape.team_n = (uint8_t)(wanted.team_n ? wanted.team_n : 1U << given_or_up_to(0, 5) / 2);
  shape.splits = (uint8_t)given_or_up_to(wanted.splits, given_or_up_to(0, 4));
  shape.width = (uint16_t)(8 * given_or_up_to(wanted.width / 8, 32));
  shape.consumers = (uint8_t)given_or_up_to(wanted.consumers, 2);
  const uint32_t eights = 8U * shape.consumers * shape.slices;
  shape.m_lines = (uint16_t)(8 * (given_or_up_to(0, 2) == 1 ? eights : given_or_up_to(0, eights)));
  return shape;
}

// Replaces the choice if a shape is forced. False if no such shape can run.
static bool force(const tl_hopper_card *card, const tl_hopper_work *work,
                  tl_hopper_choice *choice) {
  pthread_mutex_lock(&lock);
  bool found = !forcing;
  for (int tries = 0; !found && tries < 100000; tries++) {
    const tl_hopper_shape drawn = draw();
    *choice = (tl_hopper_choice){1, tl_hopper_shape_blocks(drawn), {drawn}, 0};
    found = tl_hopper_can_run(card, work, drawn, drawn.splits > 1);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap asks for these names.
__typeof__(tl_hopper_add_launch) __real_tl_hopper_add_launch;
__typeof__(tl_gemm_batch_add) __real_tl_gemm_batch_add;
__typeof__(tl_table_add_launch) __real_tl_table_add_launch;

tl_status __wrap_tl_hopper_add_launch(const tl_hopper_state *hopper, const tl_gemm_set *set,
                                      const tl_hopper_work *work, const tl_hopper_choice *choice,
                                      tl_gemm_batch *batch) {
  tl_hopper_choice used = *choice;
  if (!force(&hopper->card, work, &used)) {
    return TL_FAIL(TL_UNSUPPORTED, "no such shape can run this work");
  }
  const tl_hopper_shape s = used.shapes[0];
  NOTE_PATH("hopper %s slices=%u side=%c team=%ux%ux%u width=%u consumers=%u m_lines=%u plans=%u",
            s.doubled ? "doubled"
            : s.small ? "small"
                      : "large",
            s.slices, s.swapped ? 'B' : 'A', s.team_m, s.team_n, s.splits, s.width, s.consumers,
            s.m_lines, used.count);
  return __real_tl_hopper_add_launch(hopper, set, work, &used, batch);
}

tl_status __wrap_tl_table_add_launch(tl_gemm_batch *batch, const tl_gemm_set *set, uint32_t tile_m,
                                     uint32_t tile_n, const tl_gemm_header *header,
                                     tl_launch launch, const CUfunction *entries,
                                     uint32_t classes) {
  NOTE_PATH("tiles=%ux%u splits=%u", tile_m, tile_n, header->splits);
  return __real_tl_table_add_launch(batch, set, tile_m, tile_n, header, launch, entries, classes);
}

tl_status __wrap_tl_gemm_batch_add(tl_gemm_batch *batch, const tl_launch *launch,
                                   size_t parameter_bytes, size_t table_bytes, void **out_parameter,
                                   void **out_table) {
  if (parameter_bytes == sizeof(tl_gemv_parameter)) {
    NOTE_PATH("gemv warps=%u", launch->block[0] / 32);
  }
  return __real_tl_gemm_batch_add(batch, launch, parameter_bytes, table_bytes, out_parameter,
                                  out_table);
}
// NOLINTEND(bugprone-reserved-identifier)
