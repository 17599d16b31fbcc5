// The files of a checkpoint folder, and the JSON in them.
#ifndef EXAMPLES_GPT2_FILES_H_
#define EXAMPLES_GPT2_FILES_H_

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct mapped_file {
  char path[PATH_MAX];
  const char *bytes;  // NULL if the file is empty.
  size_t size;
} mapped_file;

bool file_exists(const char *folder, const char *name);

// Whether or not it succeeds, the file may be unmapped.
bool file_map(const char *folder, const char *name, mapped_file *out_file);
void file_unmap(mapped_file *file);

// Parses a part of the file, which may start with a byte order mark. The caller owns the object.
bool file_parse_object(const mapped_file *file, size_t offset, size_t size, json_t **out_object);

// False too if `value` is NULL or no string.
bool json_is_text(const json_t *value, const char *text);

// A value as JSON on one line, cut short, for a message. NULL gives "missing".
typedef struct json_excerpt {
  char text[80];
} json_excerpt;
json_excerpt json_show(const json_t *value);

#endif  // EXAMPLES_GPT2_FILES_H_
