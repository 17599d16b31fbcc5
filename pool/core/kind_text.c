// The names of memory kinds and their flags.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/math.h"
#include "base/status.h"
#include "tideline/kinds.h"

// Name i is bit i of a set, or the kind of value i.
typedef struct vocabulary {
  const char *noun;
  uint32_t count;
  const char *names[7];
} vocabulary;

static const vocabulary vocabularies[] = {
    [TL_FLAGS_KIND] =
        {"kind", 5, {"device", "host-shared", "pinned-host", "imported-host", "imported-device"}},
    [TL_FLAGS_USAGE] = {"usage", 3, {"transfer", "dispatch", "map"}},
    [TL_FLAGS_PROPERTY] = {"property",
                           5,
                           {"device-local", "host-local", "device-visible", "host-visible",
                            "managed"}},
    [TL_FLAGS_COMPATIBILITY] = {"compatibility",
                                7,
                                {"allocate", "import", "export-device", "export-host", "transfer",
                                 "dispatch", "low-performance"}},
};

static const char spaces[] = " \t\r\n";

static tl_status check_set(tl_flag_set set) {
  return (unsigned)set < TL_COUNT_OF(vocabularies)
             ? TL_OK
             : TL_FAIL(TL_INVALID_ARGUMENT, "set is %d, which is not a tl_flag_set", (int)set);
}

static void join(const vocabulary *words, uint32_t bits, char out_text[TL_FLAGS_TEXT_SIZE]) {
  int length = 0;
  (void)snprintf(out_text, TL_FLAGS_TEXT_SIZE, "none");
  for (uint32_t i = 0; i < words->count; ++i) {
    if (bits >> i & 1) {
      length += snprintf(out_text + length, TL_FLAGS_TEXT_SIZE - (size_t)length, "%s%s",
                         length ? "|" : "", words->names[i]);
    }
  }
}

tl_status tl_flags_format(tl_flag_set set, uint32_t value, size_t size, char *out_text) {
  TL_REQUIRE(out_text);
  TL_TRY(check_set(set));
  const vocabulary *words = &vocabularies[set];
  if (value >= (set == TL_FLAGS_KIND ? words->count : 1U << words->count)) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "0x%" PRIx32 " is not a known %s", value, words->noun);
  }
  char text[TL_FLAGS_TEXT_SIZE];
  join(words, set == TL_FLAGS_KIND ? 1U << value : value, text);
  const size_t needed = strlen(text) + 1;
  if (needed > size) {
    return TL_FAIL(TL_OUT_OF_RANGE, "'%s' needs %zu bytes, but there are %zu", text, needed, size);
  }
  memcpy(out_text, text, needed);
  return TL_OK;
}

// By hand, so that the locale has no say.
static bool spells(const char *word, size_t length, const char *name) {
  if (strlen(name) != length) {
    return false;
  }
  for (size_t i = 0; i < length; ++i) {
    const int letter = word[i] >= 'A' && word[i] <= 'Z' ? word[i] - 'A' + 'a' : word[i];
    if ((letter == '_' ? '-' : letter) != name[i]) {
      return false;
    }
  }
  return true;
}

// Adds the name in the first `length` characters of `word` to `*value`.
static tl_status read_name(tl_flag_set set, const char *word, size_t length, uint32_t *value) {
  const vocabulary *words = &vocabularies[set];
  for (; length && strchr(spaces, *word); --length) {
    ++word;
  }
  while (length && strchr(spaces, word[length - 1])) {
    --length;
  }
  for (uint32_t i = 0; i < words->count; ++i) {
    if (spells(word, length, words->names[i])) {
      *value |= set == TL_FLAGS_KIND ? i : 1U << i;
      return TL_OK;
    }
  }
  if (set != TL_FLAGS_KIND && spells(word, length, "none")) {
    return TL_OK;
  }
  char known[TL_FLAGS_TEXT_SIZE];
  join(words, UINT32_MAX, known);
  return TL_FAIL(TL_INVALID_ARGUMENT, "'%.*s' is not a %s; the names are %s",
                 (int)tl_min(length, TL_LABEL_SIZE), word, words->noun, known);
}

tl_status tl_flags_parse(tl_flag_set set, const char *text, uint32_t *out_value) {
  TL_REQUIRE(text);
  TL_REQUIRE(out_value);
  TL_TRY(check_set(set));
  uint32_t value = 0;
  do {
    const size_t length = strcspn(text, set == TL_FLAGS_KIND ? "" : "|");
    TL_TRY(read_name(set, text, length, &value));
    text += length;
  } while (*text++);
  *out_value = value;
  return TL_OK;
}
