// The Hopper family from the inside, for its own files and for the tuner.
#ifndef KERNELS_HOPPER_HOPPER_H_
#define KERNELS_HOPPER_HOPPER_H_

#include "base/spinlock.h"
#include "kernels/hopper/choice.h"

#define TL_HOPPER_MARK(...) 0,
enum { TL_HOPPER_ENTRY_COUNT = sizeof(char[]){TL_HOPPER_ENTRIES(TL_HOPPER_MARK)} };
#undef TL_HOPPER_MARK

typedef struct tl_hopper_entry {
  tl_type type;
  uint32_t accumulators, slices;
  CUfunction function;
  tl_twin twin;
} tl_hopper_entry;

// A choice takes tens of microseconds, and a server asks for the same ones again and again.
enum { TL_HOPPER_REMEMBERED = 2048 };

// f16 and bf16, and then the same with packed weights.
enum { TL_HOPPER_IMAGES = 4 };

static inline size_t tl_hopper_image_of(const tl_gemm *gemm) {
  return (gemm->packed.format ? 2 : 0) + (gemm->input_type == TL_BF16);
}

typedef struct tl_hopper_state {
  tl_context *context;
  tl_hopper_card card;
  CUmodule modules[TL_HOPPER_IMAGES];
  tl_hopper_entry entries[TL_HOPPER_IMAGES][TL_HOPPER_ENTRY_COUNT];

  tl_spinlock lock;  // Guards the rest.
  struct {
    uint64_t hash;  // Of the work.
    tl_hopper_choice choice;
  } remembered[TL_HOPPER_REMEMBERED];
} tl_hopper_state;

// Whether tensor maps can describe the operands.
bool tl_hopper_can_map(const tl_gemm *gemm);

// Adds the launch of a choice that can run, with its sets.
tl_status tl_hopper_add_launch(const tl_hopper_state *hopper, const tl_gemm_set *set,
                               const tl_hopper_work *work, const tl_hopper_choice *choice,
                               tl_gemm_batch *batch);

// The twin of every entry. Its data is the tl_hopper_entry.
void tl_hopper_run_twin(const tl_twin_launch *launch);

#endif  // KERNELS_HOPPER_HOPPER_H_
