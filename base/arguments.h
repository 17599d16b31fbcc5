// Reading and writing what crosses the public API: structs that carry their size, and labels.
#ifndef BASE_ARGUMENTS_H_
#define BASE_ARGUMENTS_H_

#include "base/status.h"

// The size of a struct in the release whose last field was `field`.
#define TL_SIZE_THROUGH(type, field) \
  ((offsetof(type, field) + sizeof(((type *)0)->field) + 7) / 8 * 8)

// Copies the caller's struct, which may be from an older or a newer header, into `*out`. Fields
// that it lacks read as zero, and so do NULL and an all-zero struct. `first_last` is the last field
// that the struct had when it was first released.
#define TL_READ_STRUCT(type, first_last, given, out) \
  tl_read_struct(#type, TL_SIZE_THROUGH(type, first_last), (given), (out), sizeof(type))

// Copies as much of `*value` as the caller's struct has room for, and zeroes any more that it has.
#define TL_WRITE_STRUCT(type, first_last, value, given) \
  tl_write_struct(#type, TL_SIZE_THROUGH(type, first_last), (value), sizeof(type), (given))

tl_status tl_read_struct(const char *type, size_t first_size, const void *given, void *out,
                         size_t size);
tl_status tl_write_struct(const char *type, size_t first_size, const void *value, size_t size,
                          void *given);

// NULL copies as empty.
void tl_copy_label(char out[TL_LABEL_SIZE], const char *label);

#endif  // BASE_ARGUMENTS_H_
