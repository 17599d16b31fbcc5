// model.safetensors: eight bytes that give the length of a JSON header, the header, and the data.
#ifndef EXAMPLES_GPT2_SAFETENSORS_H_
#define EXAMPLES_GPT2_SAFETENSORS_H_

#include "examples/gpt2/files.h"
#include "tideline/matmul.h"

typedef struct safetensors {
  mapped_file file;
  json_t *header;
  size_t data_offset;
} safetensors;

// It points into the file's mapping, at any alignment.
typedef struct stored_tensor {
  const void *data;
  tl_type type;
} stored_tensor;

// Checks that the tensors cover the data exactly. Close it even if this fails.
bool safetensors_open(const char *folder, safetensors *out_tensors);
void safetensors_close(safetensors *tensors);

// In these two, the stored name may also have "transformer." in front.
bool safetensors_has(const safetensors *tensors, const char *name);

// Fails unless its shape is [rows, columns], or [columns] when `rows` is 0.
bool safetensors_get(const safetensors *tensors, const char *name, uint32_t rows, uint32_t columns,
                     stored_tensor *out_tensor);

#endif  // EXAMPLES_GPT2_SAFETENSORS_H_
