// The kernel of own.cu in three kinds of image, its twin, and a dispatch of it.
#ifndef TESTS_OWN_KERNELS_OWN_H_
#define TESTS_OWN_KERNELS_OWN_H_

#include "tests/support/fixture.h"

extern "C" const unsigned char own_fatbin[], own_cubin[], own_ptx[];
extern "C" const unsigned long own_fatbin_size, own_cubin_size, own_ptx_size;

namespace tl::test {

using Executable = Handle<tl_executable, tl_executable_release>;

inline void AddTwin(const tl_twin_call *call) {
  const auto address = [&](int i) { return *static_cast<const uint64_t *>(call->arguments[i]); };
  const uint32_t count = *static_cast<const uint32_t *>(call->arguments[2]);
  const auto *source = static_cast<const uint8_t *>(
      address(1) ? tl_twin_touch(call, address(1), count, TL_READ) : nullptr);
  auto *target = static_cast<uint8_t *>(tl_twin_touch(call, address(0), count, TL_WRITE));
  for (uint32_t i = 0; target && i < count; ++i) {
    target[i] = (source ? source[i] : 0) + *static_cast<const uint8_t *>(call->arguments[3]);
  }
}

inline tl_kernel_options AddOptions(uint64_t flags = 0) {
  auto options = Sized<tl_kernel_options>();
  options.twin = AddTwin;
  options.flags = flags;
  return options;
}

// target = source + amount, over the whole target. It points into itself.
struct Add {
  Add(tl_kernel *kernel, tl_buffer *target, tl_buffer *source, uint8_t amount)
      : count(tl_buffer_size(target)),
        amount(amount),
        arguments{tl_argument_buffer(target, TL_WRITE), tl_argument_buffer(source, TL_READ),
                  tl_argument_value(&count, sizeof count), tl_argument_value(&this->amount, 1),
                  tl_argument_value(&dispatch.shared_bytes, sizeof(uint32_t))} {
    dispatch.kernel = kernel;
    dispatch.grid[0] = (count + 63) / 64;
    dispatch.block[0] = dispatch.shared_bytes = 64;
    dispatch.arguments = arguments;
    dispatch.argument_count = 5;
  }
  Add(const Add &) = delete;
  Add &operator=(const Add &) = delete;

  tl_status In(tl_list *list) const { return tl_list_dispatch(list, &dispatch); }

  uint32_t count;
  uint8_t amount;
  tl_dispatch dispatch = Sized<tl_dispatch>();
  tl_argument arguments[5];
};

}  // namespace tl::test

#endif  // TESTS_OWN_KERNELS_OWN_H_
