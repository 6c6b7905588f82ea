#include "torch_deploy/value.h"

#include <algorithm>

#include "torch_deploy/object.h"

namespace torch_deploy {
namespace {

const char* Name(Value::Kind kind) {
  static const char* const kNames[] = {"None",     "a bool", "an int",   "a double",
                                       "a string", "bytes",  "a tensor", "a list",
                                       "a tuple",  "a dict", "a handle"};
  return kNames[static_cast<size_t>(kind)];
}

const Value* Find(const Dict& items, std::string_view key) {
  const auto found = std::find_if(items.begin(), items.end(), [&](const auto& item) {
    return item.first.is_string() && item.first.as_string() == key;
  });
  return found == items.end() ? nullptr : &found->second;
}

}  // namespace

Value::Value(const Object& handle) : storage_(std::make_shared<const Object>(handle)) {}

template <class T>
const T& Value::get(Kind wanted) const {
  if (kind() == wanted) return std::get<T>(storage_);
  throw Error(Error::Kind::kInvalidArgument,
              std::string("the value is ") + Name(kind()) + ", not " + Name(wanted));
}

bool Value::as_bool() const { return get<bool>(Kind::kBool); }
int64_t Value::as_int() const { return get<int64_t>(Kind::kInt); }
double Value::as_double() const { return is_int() ? as_int() : get<double>(Kind::kDouble); }
const std::string& Value::as_string() const& { return get<std::string>(Kind::kString); }
const std::string& Value::as_bytes() const& { return get<Bytes>(Kind::kBytes).data; }
const Dict& Value::as_dict() const& { return get<Dict>(Kind::kDict); }
Tensor Value::as_tensor() const { return get<Tensor>(Kind::kTensor); }
Object Value::as_handle() const { return *get<std::shared_ptr<const Object>>(Kind::kHandle); }

const std::vector<Value>& Value::as_list() const& {
  if (is_tuple()) return get<Tuple>(Kind::kTuple);
  return get<List>(Kind::kList);
}

size_t Value::size() const { return is_dict() ? as_dict().size() : as_list().size(); }

const Value& Value::operator[](size_t index) const& {
  if (index < as_list().size()) return as_list()[index];
  throw Error(Error::Kind::kInvalidArgument,
              "there is no item " + std::to_string(index) + " among " + std::to_string(size()));
}

const Value& Value::operator[](std::string_view key) const& {
  if (const Value* found = Find(as_dict(), key)) return *found;
  throw Error(Error::Kind::kInvalidArgument, "the dict has no key '" + std::string(key) + "'");
}

bool Value::contains(std::string_view key) const { return Find(as_dict(), key); }

}  // namespace torch_deploy
