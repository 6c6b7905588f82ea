#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/host/values/message.h"

namespace torch_deploy::internal {

// The values of torch_deploy.shared. One lasts while the factories that asked for it run, and for
// as long as any interpreter has one of its tensors.
class SharedValues {
 public:
  // The factories of the object with this number may ask until the result is dropped. After that
  // they get nothing, so those of an interrupted replicate never wait for each other.
  [[nodiscard]] std::shared_ptr<void> Open(uint64_t number);
  // The first to ask gets nothing, and must publish. All others wait for that.
  std::optional<Message> Claim(uint64_t number, const std::string& name);
  void Publish(uint64_t number, const std::string& name, Message message);

 private:
  using Entry = std::optional<Message>;
  struct Asker {
    int openings = 0;
    std::vector<std::shared_ptr<Entry>> entries;
  };

  void Close(uint64_t number);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Asker> askers_;
  std::map<std::string, std::weak_ptr<Entry>> entries_;
};

}  // namespace torch_deploy::internal
