// Text that may hold a caller's labels, and so any bytes.
#ifndef BASE_TEXT_H_
#define BASE_TEXT_H_

#include <stddef.h>

// The length of the UTF-8 character that starts here, or 0 if there is none.
size_t tl_utf8_length(const unsigned char *text);

// Replaces what is not UTF-8, and the characters that could steer a terminal.
void tl_make_printable(char *text);

#endif  // BASE_TEXT_H_
