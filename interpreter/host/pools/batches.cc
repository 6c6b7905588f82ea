#include "interpreter/host/pools/batches.h"

#include <algorithm>

#include "interpreter/host/values/codec.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy::internal {
namespace {

Value KeyValue(const PositionOrName& key, const std::string& option) {
  const int* position = std::get_if<int>(&key);
  if (position && *position < 0) Refuse(option + " counts positions from 0");
  return position ? Value(*position) : Value(std::get<std::string>(key));
}

List KeyValues(const std::vector<PositionOrName>& keys, const std::string& option) {
  List values;
  for (const PositionOrName& key : keys) values.push_back(KeyValue(key, option));
  return values;
}

Value PadValue(const Pad& pad) {
  Require(!pad.fill.empty(), "Pad's fill must name an argument");
  Dict fill;
  for (const auto& [key, value] : pad.fill) fill.emplace_back(KeyValue(key, "Pad's fill"), value);
  return Tuple{fill, pad.side == Pad::Side::kLeft, KeyValues(pad.trim, "Pad's trim")};
}

size_t LengthOf(const Value& row) {
  if (row.is_string()) return row.as_string().size();
  return row.is_list() ? row.size() : 0;
}

std::optional<CallSize> SizeOf(const Value& value) {
  if (value.is_tensor()) {
    const Shape shape = value.as_tensor().shape();
    if (shape.empty()) return std::nullopt;
    return CallSize{size_t(shape[0]), shape.size() > 1 ? size_t(shape[1]) : 0};
  }
  if (value.is_list()) {
    CallSize size{value.size(), 0};
    for (const Value& row : value.as_list()) size.length = std::max(size.length, LengthOf(row));
    return size;
  }
  if (!value.is_tuple() && !value.is_dict()) return std::nullopt;
  for (size_t at = 0; at < value.size(); ++at) {
    if (auto size = SizeOf(value.is_dict() ? value.as_dict()[at].second : value[at])) return size;
  }
  return std::nullopt;
}

}  // namespace

Message EncodeBatchSettings(const BatchOptions& options) {
  Require(options.max_batch > 0 && options.max_wait >= Clock::duration::zero() &&
              options.max_wait <= std::chrono::hours(24),
          "max_batch must be at least 1, and max_wait between 0 and a day");
  Require(options.max_rows != size_t{0}, "max_rows must be at least 1");
  const auto number = [](size_t count) { return Value(std::min<size_t>(count, INT64_MAX)); };
  return EncodeArguments({KeyValues(options.batch_args, "batch_args"), options.retry_alone,
                          number(options.max_batch),
                          options.max_rows ? number(*options.max_rows) : Value(),
                          options.pad ? PadValue(*options.pad) : Value()});
}

CallSize MeasureCall(const BatchOptions& options, const Args& args, const Kwargs& kwargs) {
  if (!options.pad && !options.max_rows) return {};
  // Those that are padded come first, and then those of batch_args.
  std::multimap<int, const Value*> ranked;
  const auto rank = [&](const PositionOrName& key, const Value& value) {
    const auto& named = options.batch_args;
    const bool is_padded = options.pad && options.pad->fill.count(key);
    ranked.emplace(is_padded ? 0 : std::count(named.begin(), named.end(), key) ? 1 : 2, &value);
  };
  for (size_t at = 0; at < args.size(); ++at) rank(int(at), args[at]);
  for (const auto& [name, value] : kwargs) rank(name, value);
  for (const auto& [place, value] : ranked) {
    if (const auto size = SizeOf(*value)) return *size;
  }
  return {};
}

}  // namespace torch_deploy::internal
