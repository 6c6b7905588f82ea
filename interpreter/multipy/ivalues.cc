// First, as torch needs its own copy of dlpack.h, which has the same include guard as ours.
#include <ATen/DLConvertor.h>
//
#include <ATen/core/jit_type.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "interpreter/multipy/ivalues.h"

namespace torch::deploy::internal {
namespace {

namespace td = torch_deploy;

[[noreturn]] void Refuse(const std::string& problem) {
  throw td::Error(td::Error::Kind::kInvalidArgument, problem);
}

td::Value FromTensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (tensor.layout() != at::kStrided || tensor.is_quantized() || tensor.is_nested() ||
      !(tensor.is_cpu() || tensor.is_cuda())) {
    Refuse("A " + tensor.toString() + " cannot go to Python. Pass a dense CPU or GPU tensor.");
  }
  // DLPack has no place for these two lazy flags.
  const at::Tensor plain = tensor.detach().resolve_conj().resolve_neg();
  if (plain.is_cuda()) {
    // The interpreter's kernels follow the default stream, and no other.
    const c10::impl::VirtualGuardImpl gpu(plain.device().type());
    const c10::Stream stream = gpu.getStream(plain.device());
    if (stream != gpu.getDefaultStream(plain.device())) stream.synchronize();
  }
  return td::Tensor::from_dlpack(at::toDLPack(plain));
}

template <class Items>
Items FromItems(at::ArrayRef<at::IValue> items, const td::Object& bridge) {
  Items converted;
  for (const at::IValue& item : items) converted.push_back(ToValue(item, bridge));
  return converted;
}

// The type that all have, so that toTensorList() and the like work.
c10::TypePtr CommonType(const std::vector<at::IValue>& items, c10::TypePtr if_empty) {
  if (items.empty()) return if_empty;
  const c10::TypePtr first = c10::unshapedType(items[0].type());
  for (const at::IValue& item : items) {
    if (*c10::unshapedType(item.type()) != *first) return c10::AnyType::get();
  }
  return first;
}

std::vector<at::IValue> ToItems(const td::Value& sequence, const td::Object& bridge) {
  std::vector<at::IValue> items;
  for (const td::Value& item : sequence.as_list()) items.push_back(ToIValue(item, bridge));
  return items;
}

at::IValue ToList(const std::vector<at::IValue>& items) {
  c10::impl::GenericList list(CommonType(items, c10::TensorType::get()));
  for (const at::IValue& item : items) list.push_back(item);
  return list;
}

at::IValue ToDict(const td::Dict& items, const td::Object& bridge) {
  std::vector<at::IValue> keys, values;
  for (const auto& [key, value] : items) {
    if (key.is_none() || key.is_tuple()) {
      Refuse("An IValue's dict cannot have None or a tuple as a key. Use strings or numbers.");
    }
    keys.push_back(ToIValue(key, bridge));
    values.push_back(ToIValue(value, bridge));
  }
  c10::impl::GenericDict dict(CommonType(keys, c10::StringType::get()),
                              CommonType(values, c10::TensorType::get()));
  for (size_t index = 0; index < keys.size(); ++index) dict.insert(keys[index], values[index]);
  return dict;
}

at::IValue FromHandle(const td::Value& handle, const td::Object& bridge) {
  const td::Value parts = bridge.attr("take_apart")(handle);
  const std::string& kind = parts[0].as_string();
  if (kind == "device") return c10::Device(parts[1].as_string());
  if (kind == "dtype") return parts[1].as_int();
  return c10::complex<double>(parts[1].as_double(), parts[2].as_double());
}

}  // namespace

td::Value ToValue(const at::IValue& value, const td::Object& bridge) {
  if (value.isTensor()) return FromTensor(value.toTensor());
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isList()) return FromItems<td::List>(value.toListRef(), bridge);
  if (value.isTuple()) {
    return FromItems<td::Tuple>(value.toTupleRef().elements().asArrayRef(), bridge);
  }
  if (value.isGenericDict()) {
    td::Dict items;
    for (const auto& item : value.toGenericDict()) {
      items.emplace_back(ToValue(item.key(), bridge), ToValue(item.value(), bridge));
    }
    return items;
  }
  if (value.isDevice()) return bridge.attr("make_device")(value.toDevice().str());
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return bridge.attr("make_complex")(number.real(), number.imag());
  }
  Refuse("An IValue of the kind " + value.tagKind() +
         " cannot go to Python. Pass tensors, numbers, strings, devices, or containers of those.");
}

at::IValue ToIValue(const td::Value& value, const td::Object& bridge) {
  using Kind = td::Value::Kind;
  switch (value.kind()) {
    case Kind::kNone:
      return {};
    case Kind::kBool:
      return value.as_bool();
    case Kind::kInt:
      return value.as_int();
    case Kind::kDouble:
      return value.as_double();
    case Kind::kString:
      return value.as_string();
    case Kind::kBytes:
      return value.as_bytes();
    case Kind::kTensor:
      return at::fromDLPack(value.as_tensor().to_dlpack());
    case Kind::kList:
      return ToList(ToItems(value, bridge));
    case Kind::kTuple:
      return c10::ivalue::Tuple::create(ToItems(value, bridge));
    case Kind::kDict:
      return ToDict(value.as_dict(), bridge);
    case Kind::kHandle:
      break;
  }
  return FromHandle(value, bridge);
}

}  // namespace torch::deploy::internal
