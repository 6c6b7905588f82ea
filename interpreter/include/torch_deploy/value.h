#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "torch_deploy/error.h"
#include "torch_deploy/tensor.h"

namespace torch_deploy {

class Object;
class Value;

// Python's bytes. A std::string is a str, and must be UTF-8.
struct Bytes {
  // Any bytes.
  std::string data;
};

// Python's list.
struct List : std::vector<Value> {
  using vector::vector;
};
// Python's tuple.
struct Tuple : std::vector<Value> {
  using vector::vector;
};
// Python's dict, in its order.
struct Dict : std::vector<std::pair<Value, Value>> {
  using vector::vector;
};
// A call's positional arguments.
struct Args : std::vector<Value> {
  using vector::vector;
};
// A call's keyword arguments.
struct Kwargs : std::vector<std::pair<std::string, Value>> {
  using vector::vector;
};

// What crosses between C++ and Python. Each as_ function throws unless the value is of its kind.
class Value {
 public:
  // What a value holds. A handle stands for any other Python object.
  enum class Kind {
    kNone,
    kBool,
    kInt,
    kDouble,
    kString,
    kBytes,
    kTensor,
    kList,
    kTuple,
    kDict,
    kHandle,
  };

  // These make None, a bool, an int, a float, a str, bytes, a tensor or a container.
  Value() = default;
  Value(std::nullptr_t) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Value(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      storage_ = number;
    } else if constexpr (std::is_floating_point_v<T>) {
      storage_ = static_cast<double>(number);
    } else {
      storage_ = static_cast<int64_t>(number);
      if (std::is_unsigned_v<T> && static_cast<int64_t>(number) < 0) {
        throw Error(Error::Kind::kInvalidArgument, std::to_string(number) + " is over INT64_MAX");
      }
    }
  }
  Value(const char* text) {
    if (text) storage_ = std::string(text);
  }
  Value(std::string_view text) : storage_(std::string(text)) {}
  Value(std::string text) : storage_(std::move(text)) {}
  Value(Bytes bytes) : storage_(std::move(bytes)) {}
  Value(Tensor tensor) : storage_(std::move(tensor)) {}
  Value(List items) : storage_(std::move(items)) {}
  Value(Tuple items) : storage_(std::move(items)) {}
  Value(Dict items) : storage_(std::move(items)) {}
  // A list.
  template <class T>
  Value(const std::vector<T>& items) : storage_(List(items.begin(), items.end())) {}
  // A handle.
  Value(const Object& handle);

  // These tell what it holds.
  Kind kind() const { return static_cast<Kind>(storage_.index()); }
  bool is_none() const { return kind() == Kind::kNone; }
  bool is_bool() const { return kind() == Kind::kBool; }
  bool is_int() const { return kind() == Kind::kInt; }
  bool is_double() const { return kind() == Kind::kDouble; }
  bool is_string() const { return kind() == Kind::kString; }
  bool is_bytes() const { return kind() == Kind::kBytes; }
  bool is_tensor() const { return kind() == Kind::kTensor; }
  bool is_list() const { return kind() == Kind::kList; }
  bool is_tuple() const { return kind() == Kind::kTuple; }
  bool is_dict() const { return kind() == Kind::kDict; }
  bool is_handle() const { return kind() == Kind::kHandle; }

  // These return the bool or the int.
  bool as_bool() const;
  int64_t as_int() const;
  // Returns the float, or an int converted to one.
  double as_double() const;
  // These return the str or the bytes: by reference, or as a copy if the Value is a temporary.
  const std::string& as_string() const&;
  std::string as_string() && { return std::as_const(*this).as_string(); }
  const std::string& as_bytes() const&;
  std::string as_bytes() && { return std::as_const(*this).as_bytes(); }
  // These return the items of a list or tuple, or of a dict. From a temporary they return a copy,
  // so `for (auto& x : f().as_list())` is safe.
  const std::vector<Value>& as_list() const&;
  std::vector<Value> as_list() && { return std::as_const(*this).as_list(); }
  const Dict& as_dict() const&;
  Dict as_dict() && { return std::as_const(*this).as_dict(); }
  // These give the tensor or the handle.
  Tensor as_tensor() const;
  Object as_handle() const;

  // The number of items in a list, a tuple or a dict.
  size_t size() const;
  // An item of a list or a tuple. Throws if there is none.
  const Value& operator[](size_t index) const&;
  Value operator[](size_t index) && { return std::as_const(*this)[index]; }
  // The item of a dict that has this string as its key. Throws if there is none.
  const Value& operator[](std::string_view key) const&;
  Value operator[](std::string_view key) && { return std::as_const(*this)[key]; }
  // Whether a dict has this key.
  bool contains(std::string_view key) const;

  // Short for as_handle().attr(name).
  Object attr(const std::string& name) const;

 private:
  template <class T>
  const T& get(Kind wanted) const;

  // In the order of Kind.
  std::variant<std::monostate, bool, int64_t, double, std::string, Bytes, Tensor, List, Tuple, Dict,
               std::shared_ptr<const Object>>
      storage_;
};

}  // namespace torch_deploy
