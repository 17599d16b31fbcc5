// The kernels' twins on the CPU, which the emulator runs in their place.
#ifndef EXAMPLES_GPT2_TWINS_H_
#define EXAMPLES_GPT2_TWINS_H_

#include "tideline/kernel.h"

void twin_embed(const tl_twin_call *call);
void twin_normalize(const tl_twin_call *call);
void twin_attend(const tl_twin_call *call);
void twin_pick(const tl_twin_call *call);

#endif  // EXAMPLES_GPT2_TWINS_H_
