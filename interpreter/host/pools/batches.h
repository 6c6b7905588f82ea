// What the guest and the queue need to know of batched calls.
#pragma once

#include "interpreter/host/values/message.h"
#include "torch_deploy/options.h"
#include "torch_deploy/value.h"

namespace torch_deploy::internal {

// For the guest's calls/batch_settings.py. Throws if an option has a bad value.
Message EncodeBatchSettings(const BatchOptions& options);

// Of the first argument that holds rows. The Python host's _batches.py measures alike.
CallSize MeasureCall(const BatchOptions& options, const Args& args, const Kwargs& kwargs);

}  // namespace torch_deploy::internal
