#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <gtest/gtest.h>
#include <multipy/runtime/deploy.h>

namespace {

TEST(MultipyOnGpu, ReplicasShareWeightsAndFollowTheCallersStream) {
  torch::deploy::InterpreterManager manager(2);
  auto session = manager.acquireOne();
  auto layer = session.global("torch.nn", "Linear")({1024, 8, false}).attr("to")({"cuda:0"});
  const at::Tensor weight = layer.attr("weight").toIValue().toTensor();
  const torch::deploy::ReplicatedObj model = manager.createMovable(layer, &session);

  const c10::StreamGuard side(
      c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(weight.device()));
  for (const auto& interpreter : manager.allInstances()) {
    auto replica = model.acquireSession(&interpreter);
    EXPECT_EQ(replica.self.attr("weight").toIValue().toTensor().data_ptr(), weight.data_ptr());
    // Still being computed when the call is made.
    at::Tensor input = at::randn({16384, 1024}, weight.options());
    for (int step = 0; step < 200; ++step) input.add_(0.01);
    const at::Tensor output = replica.self({input}).toIValue().toTensor();
    EXPECT_TRUE(output.is_cuda());
    EXPECT_TRUE(output.allclose(input.mm(weight.t()), 1e-3, 1e-3));
  }
}

}  // namespace
