#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

size_t tl_utf8_length(const unsigned char *text) {
  if (text[0] < 0x80) {
    return 1;
  }
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const size_t length = text[0] >= 0xF8   ? 0
                        : text[0] >= 0xF0 ? 4
                        : text[0] >= 0xE0 ? 3
                        : text[0] >= 0xC0 ? 2
                                          : 0;
  uint32_t code = text[0] & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) {
      return 0;
    }
    code = code << 6 | (text[i] & 0x3F);
  }
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code < least[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

// C0 and C1, and the controls of bidirectional text.
static bool is_control(const unsigned char *at) {
  const bool reorders = at[0] == 0xe2 && ((at[1] == 0x80 && at[2] >= 0xaa && at[2] <= 0xae) ||
                                          (at[1] == 0x81 && at[2] >= 0xa6 && at[2] <= 0xa9));
  return reorders || (*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7f ||
         (*at == 0xc2 && at[1] < 0xa0);
}

void tl_make_printable(char *text) {
  for (unsigned char *at = (unsigned char *)text; *at;) {
    const size_t valid = tl_utf8_length(at), length = valid ? valid : 1;
    if (!valid || is_control(at)) {
      memset(at, '?', length);
    }
    at += length;
  }
}
