// Assertions on tl_status that show the library's message.
#ifndef TESTS_SUPPORT_STATUS_H_
#define TESTS_SUPPORT_STATUS_H_

#include <gtest/gtest.h>

#include <initializer_list>

#include "tideline/status.h"

#define EXPECT_OK(call) EXPECT_TRUE(::tl::test::HasStatus((call), TL_OK))
#define ASSERT_OK(call) ASSERT_TRUE(::tl::test::HasStatus((call), TL_OK))
#define EXPECT_STATUS(call, status) EXPECT_TRUE(::tl::test::HasStatus((call), (status)))

// The call gives this status, and its message contains each of the strings that follow.
#define EXPECT_ERROR(call, status, ...) \
  EXPECT_TRUE(::tl::test::HasStatus((call), (status), {__VA_ARGS__}))

// For helpers that return a value: ends the test, by an exception, unless the call gives TL_OK.
#define REQUIRE_OK(call) ::tl::test::RequireOk((call), #call)

namespace tl::test {

// A status other than TL_OK must also come with a message.
testing::AssertionResult HasStatus(tl_status actual, tl_status expected,
                                   std::initializer_list<const char *> fragments = {});

void RequireOk(tl_status status, const char *call);

}  // namespace tl::test

#endif  // TESTS_SUPPORT_STATUS_H_
