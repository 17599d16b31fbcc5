// Finding out why a program hangs.
#ifndef TIDELINE_DEBUG_H_
#define TIDELINE_DEBUG_H_

#include "tideline/status.h"

// Describes who waits for what on every open device, by the caller's labels, starting with the
// waits that nothing submitted can satisfy. The text is for people, and its form may change.
//
// Like snprintf, it writes at most `capacity` bytes, the last of them a NUL, and a cut text is not
// an error. `out_length`, which may be NULL, gets the whole length without the NUL. `text` may be
// NULL if `capacity` is 0.
//
// It makes no driver call and changes nothing. It blocks for a tenth of a second on a queue that
// another thread keeps locked, and then says so instead. Other threads are not stopped, so it is
// exact only for a program that stands still. It allocates, so it does not suit a signal handler.
TL_API tl_status tl_dump_waits(char *text, size_t capacity, size_t *out_length);

#endif  // TIDELINE_DEBUG_H_
