#include "tideline/version.h"

#define QUOTE(token) #token
#define TEXT(macro) QUOTE(macro)

uint32_t tl_version(void) { return TL_VERSION; }

const char *tl_version_string(void) {
  return TEXT(TL_VERSION_MAJOR) "." TEXT(TL_VERSION_MINOR) "." TEXT(TL_VERSION_PATCH);
}
