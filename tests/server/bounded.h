// The fixture of the tests of bounded resources, stalls and recovery. bounded_test.cc instantiates
// it.
#ifndef TESTS_SERVER_BOUNDED_H_
#define TESTS_SERVER_BOUNDED_H_

#include <atomic>
#include <filesystem>

#include "tests/support/elastic.h"

namespace tl::test {

inline ptrdiff_t Entries(const char *folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

inline void CountCall(void *calls, tl_status status, const char *) {
  *static_cast<std::atomic<uint64_t> *>(calls) += status == TL_OK;
}

class Resources : public DeviceTest {
 protected:
  Resources() { machine.schedule = TL_EMULATOR_EAGER; }
  std::atomic<uint64_t> calls = 0;
};

}  // namespace tl::test

#endif  // TESTS_SERVER_BOUNDED_H_
