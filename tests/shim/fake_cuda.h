// The state of a stand-in for libcuda, which it exports as `fake_cuda`. Its cuGetProcAddress
// records each request, and answers with the address of that record. As real drivers do, it also
// succeeds for a version above its own. Only cuDriverGetVersion can be called.
#ifndef TESTS_SHIM_FAKE_CUDA_H_
#define TESTS_SHIM_FAKE_CUDA_H_

#include <stddef.h>
#include <stdint.h>

enum { FAKE_CUDA_MAX_REQUESTS = 512 };

typedef struct fake_cuda_request {
  const char *symbol;
  int version;
  uint64_t flags;
} fake_cuda_request;

typedef struct fake_cuda_state {
  const char *missing;  // A symbol that it does not have, or NULL.
  int missing_result;   // With 0 the address is NULL; with an error it is left dangling.
  int version;          // With 0, cuDriverGetVersion fails as the toolkit's stub does.
  size_t request_count;
  fake_cuda_request requests[FAKE_CUDA_MAX_REQUESTS];
} fake_cuda_state;

#endif  // TESTS_SHIM_FAKE_CUDA_H_
