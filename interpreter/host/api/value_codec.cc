#include "interpreter/host/api/value_codec.h"

#include "interpreter/host/pools/target.h"
#include "interpreter/host/values/access.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy::internal {

Message EncodeWithObjects(const Args& args, const Kwargs& kwargs) {
  return EncodeArguments(args, kwargs, [](const Object& object) {
    const Target& target = Access::TargetOf(object);
    Require(!target.batch,
            "An object among the arguments would arrive as a plain replica, and lose its batching."
            " Pass its client() instead.");
    return Reference{target.binding->Current(), target.path};
  });
}

Value DecodeWithObjects(const Message& message) {
  return Decode(message, [](const std::shared_ptr<Remote>& remote) {
    return Access::Make<Object>(std::make_shared<const Target>(remote));
  });
}

}  // namespace torch_deploy::internal
