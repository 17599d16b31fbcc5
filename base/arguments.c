#include "base/arguments.h"

#include <string.h>

#include "base/math.h"

// Anything larger is a field that was never set.
enum { MAX_STRUCT_SIZE = 4096 };

static bool all_zero(const char *bytes, size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) {
    if (bytes[i]) {
      return false;
    }
  }
  return true;
}

static tl_status check_size(const char *type, size_t first_size, size_t given_size) {
  if (given_size < first_size || given_size > MAX_STRUCT_SIZE) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%s: struct_size is %zu; set it to sizeof(%s)", type,
                   given_size, type);
  }
  return TL_OK;
}

tl_status tl_read_struct(const char *type, size_t first_size, const void *given, void *out,
                         size_t size) {
  const size_t given_size = given ? *(const size_t *)given : 0;
  if (given && given_size == size) {
    memcpy(out, given, size);
    return TL_OK;
  }
  memset(out, 0, size);
  if (!given || all_zero(given, 0, given_size ? sizeof given_size : first_size)) {
    return TL_OK;
  }
  TL_TRY(check_size(type, first_size, given_size));
  if (!all_zero(given, size, given_size)) {
    return TL_FAIL(TL_UNSUPPORTED,
                   "%s: it sets fields beyond the %zu bytes that this version knows", type, size);
  }
  memcpy(out, given, tl_min(size, given_size));
  return TL_OK;
}

tl_status tl_write_struct(const char *type, size_t first_size, const void *value, size_t size,
                          void *given) {
  const size_t given_size = *(const size_t *)given;
  TL_TRY(check_size(type, first_size, given_size));
  memset(given, 0, given_size);
  memcpy(given, value, tl_min(size, given_size));
  *(size_t *)given = given_size;
  return TL_OK;
}

void tl_copy_label(char out[TL_LABEL_SIZE], const char *label) {
  size_t length = label ? strnlen(label, TL_LABEL_SIZE - 1) : 0;
  // A cut never splits a UTF-8 character.
  while (length > 0 && ((unsigned char)label[length] & 0xC0) == 0x80) {
    --length;
  }
  if (length) {
    memcpy(out, label, length);
  }
  out[length] = '\0';
}
