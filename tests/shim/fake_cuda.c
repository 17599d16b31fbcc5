#include "tests/shim/fake_cuda.h"

#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED fake_cuda_state fake_cuda;

static int get_version(int *out_version) {
  *out_version = fake_cuda.version;
  return fake_cuda.version ? 0 : 34;
}

EXPORTED int cuGetProcAddress(const char *symbol, void **out_address, int version, uint64_t flags) {
  fake_cuda_request *request =
      &fake_cuda.requests[fake_cuda.request_count++ % FAKE_CUDA_MAX_REQUESTS];
  *request = (fake_cuda_request){symbol, version, flags};
  *out_address = strcmp(symbol, "cuDriverGetVersion") == 0 ? (void *)get_version : request;
  if (!fake_cuda.missing || strcmp(symbol, fake_cuda.missing) != 0) {
    return 0;
  }
  if (fake_cuda.missing_result == 0) {
    *out_address = NULL;
  }
  return fake_cuda.missing_result;
}
