#include "interpreter/host/interpreters/weight_store.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>

#include "interpreter/host/values/access.h"

namespace torch_deploy::internal {
namespace {

// The kernel keeps its memory until it is closed and the last mapping of it has gone.
struct File {
  ~File() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor = memfd_create("torch_deploy weights", MFD_CLOEXEC);
  int64_t size = 0;
};

// Values by name, each for as long as somebody else holds it.
template <class Value>
class WeakMap {
 public:
  std::shared_ptr<Value> Find(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? nullptr : found->second.lock();
  }

  std::shared_ptr<Value> Add(const std::string& name, std::shared_ptr<Value> value) {
    if (values_.size() > 2 * size_after_sweep_) {
      for (auto at = values_.begin(); at != values_.end();) {
        at = at->second.expired() ? values_.erase(at) : std::next(at);
      }
      size_after_sweep_ = values_.size();
    }
    values_[name] = value;
    return value;
  }

 private:
  std::map<std::string, std::weak_ptr<Value>> values_;
  size_t size_after_sweep_ = 0;
};

struct Store {
  std::mutex mutex;
  WeakMap<const Message> weights;
  WeakMap<File> files;
};

Message CopyToFile(const std::string& offer, WeakMap<File>& files) {
  uintptr_t address = 0;
  int64_t size = 0;
  std::string name;
  std::istringstream(offer) >> address >> size >> name;
  std::shared_ptr<File> file = files.Find(name);
  if (!file) file = files.Add(name, std::make_shared<File>());
  if (file->descriptor < 0) return {std::strerror(errno), {}, {}};
  const int64_t offset = file->size, page = getpagesize();
  // Whole pages, and at least one, so that each weight can be mapped by itself.
  file->size += std::max<int64_t>((size + page - 1) / page, 1) * page;
  if (ftruncate(file->descriptor, file->size) != 0) return {std::strerror(errno), {}, {}};
  for (int64_t done = 0; done < size;) {
    const auto* rest = reinterpret_cast<const char*>(address) + done;
    const ssize_t count = pwrite(file->descriptor, rest, size - done, offset + done);
    if (count < 0 && errno != EINTR) return {std::strerror(errno), {}, {}};
    done += std::max<ssize_t>(count, 0);
  }
  Tensor holder = Tensor::from_blob(&file->size, {1}, dtype_of<int64_t>(), {kDLCPU, 0}, [file] {});
  const std::string place = std::to_string(file->descriptor) + " " + std::to_string(offset);
  return {place + " " + name, {std::move(holder)}, {}};
}

}  // namespace

Message ShareWeight(const std::string& key, Message offer) {
  static Store& store = *new Store;
  const std::lock_guard lock(store.mutex);
  std::shared_ptr<const Message> weight = store.weights.Find(key);
  if (!weight) {
    if (offer.tensors.empty()) offer = CopyToFile(offer.bytes, store.files);
    if (offer.tensors.empty()) return offer;
    weight = store.weights.Add(key, std::make_shared<const Message>(std::move(offer)));
  }
  const Tensor& tensor = weight->tensors[0];
  Tensor held = Access::Make<Tensor>(tensor.dl_tensor(), Access::Flags(tensor), [weight] {});
  return Message{weight->bytes, {std::move(held)}, {}};
}

}  // namespace torch_deploy::internal
