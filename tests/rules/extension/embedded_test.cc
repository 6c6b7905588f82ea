#include <gtest/gtest.h>

#include "torch_deploy/torch_deploy.h"

TEST(Extensions, ImportInEveryInterpreter) {
  torch_deploy::PoolOptions options;
  options.interpreters = 2;
  torch_deploy::Pool pool(options);
  for (int i = 0; i < 2; ++i) {
    torch_deploy::Lease python = pool.acquire_at(i);
    python.exec("from tests.rules.extension import operators, bindings, stable\nimport torch");
    EXPECT_EQ(python.eval("bindings.from_shared_library()").as_int(), 5);
    EXPECT_EQ(python.eval("int(torch.ops.test_operators.twice(torch.tensor(4)))").as_int(), 8);
    EXPECT_EQ(python.eval("torch.ops.test_stable.count(torch.ones(3))").as_int(), 3);
  }
}
