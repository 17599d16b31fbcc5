// Small f32 matmuls with exact results, for the tests of the scheduler.
#ifndef TESTS_MATMUL_LISTS_H_
#define TESTS_MATMUL_LISTS_H_

#include "tests/support/pools.h"
#include "tests/support/reference.h"

namespace tl::test {

constexpr uint64_t kSide = 8;
constexpr uint64_t kMatrix = kSide * kSide * sizeof(float);
constexpr int kWarm = 6;  // A list is a graph after this many submissions to one queue.

class ListTest : public DeviceTest {
 protected:
  // Nothing overlaps in legacy sync, so a slow stream would only cost time.
  ListTest() { machine.schedule = mode().legacy_sync ? TL_EMULATOR_EAGER : machine.schedule; }
};

inline Bytes All(float value) { return Repeated(TL_F32, kSide * kSide, value); }

// For matrices whose elements are all alike: target = source * factor.
inline tl_matmul Product(tl_buffer *target, tl_buffer *source, tl_buffer *factor) {
  tl_matmul matmul = tl_matmul_make(TL_F32, kSide, kSide, kSide, source, factor, target);
  matmul.alpha = 1.0F / kSide;
  return matmul;
}

inline Buffer AllocFrom(tl_list *list, tl_pool *pool, uint64_t size) {
  Buffer buffer;
  REQUIRE_OK(tl_list_alloc(list, pool, size, buffer.out()));
  return buffer;
}

inline Buffer Parameter(tl_list *list, uint64_t size = kMatrix) {
  Buffer parameter;
  REQUIRE_OK(tl_list_parameter(list, size, parameter.out()));
  return parameter;
}

inline void Bind(tl_list *list, tl_buffer *parameter, tl_buffer *buffer) {
  REQUIRE_OK(tl_list_bind(list, parameter, buffer));
}

inline Buffer ViewOf(tl_buffer *buffer, uint64_t offset) { return ViewOf(buffer, offset, kMatrix); }

// Records target = source * factor^(temporaries + 1), with at most two temporaries alive at once.
inline void Chain(List &list, tl_buffer *target, tl_buffer *source, tl_buffer *factor,
                  int temporaries = 3, tl_pool *pool = nullptr) {
  Buffer last = AllocFrom(list, pool, kMatrix);
  list.Matmul(Product(last, source, factor));
  for (int i = 1; i < temporaries; ++i) {
    Buffer next = AllocFrom(list, pool, kMatrix);
    list.Matmul(Product(next, last, factor)).Free(last);
    last = std::move(next);
  }
  list.Matmul(Product(target, last, factor)).Free(last);
}

}  // namespace tl::test

#endif  // TESTS_MATMUL_LISTS_H_
