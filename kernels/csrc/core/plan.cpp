#include "plan.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace fixcore {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a plan is little-endian");

constexpr std::size_t kValueBytes[] = {4, 8, 1, 1, 4, 8};  // By Plan::Type.

// Table k holds the remainder of each byte with k zeros after it, so that eight bytes can be taken at a time.
constexpr auto kRemainders = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder & 1 ? 0xedb88320 : 0);
      table[byte] = remainder;
    }
  }
  return tables;
}();

template <typename Value>
Value value_at(const char* address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename Stored, typename Value>
void convert(const char* from, std::vector<Value>& values) {
  for (Value& value : values) {
    value = static_cast<Value>(value_at<Stored>(from));
    from += sizeof(Stored);
  }
}

// Removes the first `count` bytes from `rest`, and returns them.
std::string_view take(std::string_view& rest, std::uint64_t count) {
  if (count > rest.size()) throw std::invalid_argument("the plan is cut short");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

std::uint32_t take_word(std::string_view& rest) { return value_at<std::uint32_t>(take(rest, 4).data()); }

}  // namespace

std::uint32_t checksum(std::string_view bytes) {
  std::uint32_t crc = ~0u;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const std::uint64_t eight = value_at<std::uint64_t>(bytes.data()) ^ crc;
    crc = 0;
    UNROLL for (int i = 0; i < 8; ++i) crc ^= kRemainders[7 - i][(eight >> 8 * i) & 255];
  }
  for (const char byte : bytes) crc = (crc >> 8) ^ kRemainders[0][(crc ^ static_cast<std::uint8_t>(byte)) & 255];
  return ~crc;
}

Plan::Plan(std::string_view file) {
  if (file.substr(0, kMagic.size()) != kMagic) {
    throw std::invalid_argument("not a fixcore plan: fixcore export --format c writes one");
  }
  take(file, kMagic.size());
  if (const std::uint32_t version = take_word(file); version != kVersion) {
    throw std::invalid_argument("the plan has version " + std::to_string(version) + " and this library reads " +
                                std::to_string(kVersion) + ": export the model and the library together");
  }
  const std::uint32_t expected = take_word(file);
  if (checksum(file) != expected) throw std::invalid_argument("the plan is damaged: its checksum is wrong");
  while (!file.empty()) {
    const std::uint32_t name_bytes = take_word(file);
    const std::string_view name = take(file, name_bytes);
    const std::uint32_t type = take_word(file);
    const std::uint32_t count = take_word(file);
    expect(type < std::size(kValueBytes), "type of array");
    const char* data = take(file, std::uint64_t{count} * kValueBytes[type]).data();
    if (!arrays_.emplace(name, Array{Type(type), count, data}).second) {
      throw std::invalid_argument("the plan has two arrays of one name");
    }
  }
}

void Plan::expect(bool in_range, const std::string& name) {
  if (!in_range) throw std::invalid_argument("the plan's " + name + " is out of range");
}

const Plan::Array& Plan::find(const std::string& name, Index count) const {
  const auto found = arrays_.find(name);
  if (found == arrays_.end() || (count != kAnyCount && found->second.count != count)) {
    throw std::invalid_argument("the plan's " + name + " is missing or has the wrong size");
  }
  return found->second;
}

template <typename Value>
std::vector<Value> Plan::converted(const Array& array) {
  std::vector<Value> values(array.count);
  switch (array.type) {
    case Type::float32: convert<float>(array.data, values); break;
    case Type::float64: convert<double>(array.data, values); break;
    case Type::int8: convert<std::int8_t>(array.data, values); break;
    case Type::uint8: convert<std::uint8_t>(array.data, values); break;
    case Type::int32: convert<std::int32_t>(array.data, values); break;
    case Type::int64: convert<std::int64_t>(array.data, values); break;
  }
  return values;
}

std::vector<float> Plan::floats(const std::string& name, Index count) const {
  return converted<float>(find(name, count));
}

std::vector<double> Plan::doubles(const std::string& name, Index count) const {
  return converted<double>(find(name, count));
}

std::vector<Index> Plan::integers(const std::string& name, Index least, Index most, Index count) const {
  const Array& array = find(name, count);
  expect(array.type == Type::int64, name);
  std::vector<Index> values(array.count);
  convert<std::int64_t>(array.data, values);
  for (const Index value : values) expect(value >= least && value <= most, name);
  return values;
}

std::vector<std::string> Plan::strings(const std::string& name, Index count) const {
  const Array& array = find(name, kAnyCount);
  expect(array.type == Type::uint8, name);
  std::string_view rest(array.data, array.count);
  expect(std::count(rest.begin(), rest.end(), '\0') == count, name);
  std::vector<std::string> strings;
  for (Index i = 0; i < count; ++i) {
    strings.emplace_back(take(rest, rest.find('\0')));
    take(rest, 1);
  }
  return strings;
}

}  // namespace fixcore
