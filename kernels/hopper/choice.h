// Chooses the Hopper kernel's shape, by a model of its time.
#ifndef KERNELS_HOPPER_CHOICE_H_
#define KERNELS_HOPPER_CHOICE_H_

#include "kernels/hopper/shape.h"

// In ns, as one link of a chain whose weights are cold. Infinite if the shape cannot run.
float tl_hopper_estimate(const tl_hopper_card *card, const tl_hopper_work *work,
                         tl_hopper_shape shape);

// Visits the shapes that are worth an estimate. Some of them may be unable to run.
void tl_hopper_visit_shapes(const tl_hopper_card *card, const tl_hopper_work *work,
                            void (*visit)(void *context, tl_hopper_shape shape), void *context);

// A launch. A matmul of one group may have several shapes of one entry, for rising counts of rows.
typedef struct tl_hopper_choice {
  uint32_t count;
  uint32_t cluster;  // A multiple of the blocks of each shape.
  tl_hopper_shape shapes[TL_HOPPER_MAX_PLANS];
  float ns;  // The estimate, if it has one shape.
} tl_hopper_choice;

// The most rows that shape number `index` is for.
uint32_t tl_hopper_choice_rows(const tl_hopper_choice *choice, uint32_t index, uint32_t m);

// The work of a matmul of one group, when it has so many rows.
tl_hopper_work tl_hopper_work_with_rows(const tl_hopper_work *work, uint32_t rows);

tl_hopper_choice tl_hopper_choose(const tl_hopper_card *card, const tl_hopper_work *work);

#endif  // KERNELS_HOPPER_CHOICE_H_
