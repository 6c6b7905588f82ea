#include "interpreter/host/values/codec.h"

#include <algorithm>
#include <cstring>

namespace torch_deploy::internal {
namespace {

// After this byte, each value is a tag and eight bytes, then its text or its items. If nothing
// follows it, the message's tensors are the arguments, or its one tensor is the result.
constexpr char kFormat = 'V';
constexpr int kMaxDepth = 100;

class Encoder {
 public:
  explicit Encoder(ToReference to_reference = nullptr) : to_reference_(to_reference) {}

  Message Finish() && { return std::move(message_); }

  template <class Number>
  void Head(char tag, Number number) {
    static_assert(sizeof number == 8);
    message_.bytes += tag;
    message_.bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void Text(char tag, const std::string& text) {
    Head(tag, text.size());
    message_.bytes += text;
  }

  // `argument` names the place for an error.
  template <class Describe>
  void Write(const Value& value, int depth, const Describe& argument) {
    const bool is_container = value.is_list() || value.is_tuple() || value.is_dict();
    if (is_container && depth >= kMaxDepth) {
      throw Error(Error::Kind::kInvalidArgument,
                  argument() + " is nested over " + std::to_string(kMaxDepth) + " deep");
    }
    switch (value.kind()) {
      case Value::Kind::kNone:
        return Head('N', int64_t{0});
      case Value::Kind::kBool:
        return Head(value.as_bool() ? 'T' : 'F', int64_t{0});
      case Value::Kind::kInt:
        return Head('i', value.as_int());
      case Value::Kind::kDouble:
        return Head('d', value.as_double());
      case Value::Kind::kString:
        return Text('s', value.as_string());
      case Value::Kind::kBytes:
        return Text('b', value.as_bytes());
      case Value::Kind::kTensor:
        Head('x', message_.tensors.size());
        return message_.tensors.push_back(value.as_tensor());
      case Value::Kind::kList:
      case Value::Kind::kTuple:
        Head(value.is_list() ? 'l' : 't', value.size());
        for (const Value& item : value.as_list()) Write(item, depth + 1, argument);
        return;
      case Value::Kind::kDict:
        Head('m', value.size());
        for (const auto& [key, item] : value.as_dict()) {
          Write(key, depth + 1, argument);
          Write(item, depth + 1, argument);
        }
        return;
      case Value::Kind::kHandle:
        return Write(to_reference_(value.as_handle()));
    }
  }

  void Write(Reference reference) {
    Head('o', message_.objects.size());
    message_.objects.push_back(std::move(reference.remote));
    Text('s', reference.path);
  }

 private:
  const ToReference to_reference_;
  Message message_{std::string(1, kFormat), {}, {}};
};

class Decoder {
 public:
  Decoder(const Message& message, ToObject to_object)
      : message_(message), to_object_(to_object), rest_(message.bytes) {}

  Value ReadAll() {
    Require(Take(1)[0] == kFormat);
    if (rest_.empty() && message_.tensors.size() == 1) return message_.tensors[0];
    Value value = Read(0);
    Require(rest_.empty());
    return value;
  }

 private:
  static void Require(bool holds) {
    if (!holds) throw Error(Error::Kind::kSetup, "an interpreter sent a malformed value");
  }

  std::string_view Take(uint64_t size) {
    Require(size <= rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <class Number>
  static Number As(std::string_view bytes) {
    Number number;
    std::memcpy(&number, bytes.data(), sizeof number);
    return number;
  }

  template <class Items>
  Items ReadItems(uint64_t count, int depth) {
    Require(depth < kMaxDepth);
    Items items;
    while (count-- > 0) {
      Value first = Read(depth + 1);
      if constexpr (std::is_same_v<Items, Dict>) {
        items.emplace_back(std::move(first), Read(depth + 1));
      } else {
        items.push_back(std::move(first));
      }
    }
    return items;
  }

  Value Read(int depth) {
    const char tag = Take(1)[0];
    const std::string_view field = Take(8);
    const auto number = As<uint64_t>(field);
    switch (tag) {
      case 'N':
        return {};
      case 'T':
      case 'F':
        return tag == 'T';
      case 'i':
        return As<int64_t>(field);
      case 'd':
        return As<double>(field);
      case 's':
        return Take(number);
      case 'b':
        return Bytes{std::string(Take(number))};
      case 'x':
        Require(number < message_.tensors.size());
        return message_.tensors[number];
      case 'l':
        return ReadItems<List>(number, depth);
      case 't':
        return ReadItems<Tuple>(number, depth);
      case 'm':
        return ReadItems<Dict>(number, depth);
    }
    Require(tag == 'o' && to_object_ && number < message_.objects.size());
    return to_object_(message_.objects[number]);
  }

  const Message& message_;
  const ToObject to_object_;
  std::string_view rest_;
};

}  // namespace

Message EncodeArguments(const Args& args, const Kwargs& kwargs, ToReference to_reference) {
  if (!args.empty() && kwargs.empty() &&
      std::all_of(args.begin(), args.end(), [](const Value& each) { return each.is_tensor(); })) {
    Message message{std::string(1, kFormat), {}, {}};
    for (const Value& each : args) message.tensors.push_back(each.as_tensor());
    return message;
  }
  Encoder encoder(to_reference);
  encoder.Head('t', args.size());
  for (size_t index = 0; index < args.size(); ++index) {
    encoder.Write(args[index], 0, [&] { return "args[" + std::to_string(index) + "]"; });
  }
  encoder.Head('m', kwargs.size());
  for (const auto& keyword : kwargs) {
    encoder.Text('s', keyword.first);
    encoder.Write(keyword.second, 0, [&] { return "kwargs['" + keyword.first + "']"; });
  }
  return std::move(encoder).Finish();
}

Message EncodeReference(Reference reference) {
  Encoder encoder;
  encoder.Head('t', size_t{1});
  encoder.Write(std::move(reference));
  encoder.Head('m', size_t{0});
  return std::move(encoder).Finish();
}

bool HasValues(const Message& message) { return message.bytes[0] == kFormat; }

Value Decode(const Message& message, ToObject to_object) {
  return Decoder(message, to_object).ReadAll();
}

}  // namespace torch_deploy::internal
