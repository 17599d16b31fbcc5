#include "tests/support/status.h"

#include <stdexcept>
#include <string>

namespace tl::test {

testing::AssertionResult HasStatus(tl_status actual, tl_status expected,
                                   std::initializer_list<const char *> fragments) {
  const std::string message = actual == TL_OK ? "" : tl_last_error();
  if (actual != expected) {
    return testing::AssertionFailure() << "wanted " << tl_status_name(expected) << ", got "
                                       << tl_status_name(actual) << ": " << message;
  }
  if (actual != TL_OK && message.empty()) {
    return testing::AssertionFailure() << tl_status_name(actual) << " came with no message";
  }
  for (const char *fragment : fragments) {
    if (message.find(fragment) == std::string::npos) {
      return testing::AssertionFailure() << "no \"" << fragment << "\" in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

void RequireOk(tl_status status, const char *call) {
  if (status != TL_OK) {
    const std::string message = tl_last_error();
    throw std::runtime_error(std::string(call) + " gave " + tl_status_name(status) + ": " +
                             message);
  }
}

}  // namespace tl::test
