#pragma once

#include <gtest/gtest.h>

#include <string>

#include "torch_deploy/torch_deploy.h"

// The Error that `action` throws. Fails the test if there is none.
template <class Action>
torch_deploy::Error ErrorOf(Action action) {
  try {
    action();
  } catch (const torch_deploy::Error& error) {
    return error;
  }
  ADD_FAILURE() << "no Error was thrown";
  return torch_deploy::Error("NoError", "", "");
}

#define EXPECT_CONTAINS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
// Expects an Error whose what() has `part` in it.
#define EXPECT_ERROR(part, ...) EXPECT_CONTAINS(ErrorOf([&] { __VA_ARGS__; }).what(), part)
