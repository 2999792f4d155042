// The length of a JSON header, the header, and the tensors end to end.
#include "io/weights/safetensors.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/arrays/bytes.hpp"
#include "io/json_value.hpp"
#include "io/side_files.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

struct Entry {
  std::string name;
  Shape shape;
  NumberFormat format;
  Indices offsets;
};

Entry entry_of(const Json& tensor) {
  using enum NumberFormat::Kind;
  static const std::map<std::string, NumberFormat> kFormats = {{"BOOL", {boolean, 1}},
                                                               {"U8", {unsigned_integer, 1}},
                                                               {"U16", {unsigned_integer, 2}},
                                                               {"U32", {unsigned_integer, 4}},
                                                               {"U64", {unsigned_integer, 8}},
                                                               {"I8", {signed_integer, 1}},
                                                               {"I16", {signed_integer, 2}},
                                                               {"I32", {signed_integer, 4}},
                                                               {"I64", {signed_integer, 8}},
                                                               {"BF16", {bfloat, 2}},
                                                               {"F16", {ieee, 2}},
                                                               {"F32", {ieee, 4}},
                                                               {"F64", {ieee, 8}}};
  const auto format = kFormats.find(tensor["dtype"].text);
  if (format == kFormats.end())
    refuse("its type is {}; save the weights with 16, 32 or 64 bits", tensor["dtype"].text_or("missing"));
  Entry entry{tensor.key, tensor["shape"].integers(), format->second, tensor["data_offsets"].integers()};
  if (entry.offsets.size() != 2 ||
      entry.offsets[1] - entry.offsets[0] != element_count(entry.shape) * entry.format.bytes)
    refuse("it is damaged: its bytes do not fill its shape");
  return entry;
}

}  // namespace

bool is_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::vector<NamedArray> read_safetensors(const std::filesystem::path& path) {
  const ByteStream stream = open_bytes(path);
  const std::uint64_t length = read_unsigned(stream, 8);
  if (length > kMaxJsonBytes)
    refuse("{} is damaged, or its header is longer than {} bytes", stream.name, kMaxJsonBytes);
  const Json header = parse_json(stream.read(static_cast<Index>(length)), stream.name);
  std::vector<Entry> entries;
  for (const Json& tensor : header.items) {
    try {
      if (tensor.key != "__metadata__") entries.push_back(entry_of(tensor));
    } catch (const InputError& error) {
      refuse("tensor '{}' in {}: {}", tensor.key, stream.name, error.what());
    }
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.offsets < b.offsets; });

  std::vector<NamedArray> tensors;
  Index position = 0;
  for (const Entry& entry : entries) {
    if (std::exchange(position, entry.offsets[1]) != entry.offsets[0])
      refuse("{} is damaged: tensor '{}' does not start where the last one ends", stream.name, entry.name);
    tensors.push_back({entry.name, read_numbers(stream, entry.shape, entry.format)});
  }
  stream.expect_end();
  return tensors;
}

std::vector<Path> shard_files(const Path& index) {
  if (index.extension() != ".json") return {};
  const Json content = parse_json(read_start(index, kMaxJsonBytes + 1), index.string());
  std::set<Path> shards;
  for (const Json& tensor : content["weight_map"].items) shards.insert(index.parent_path() / tensor.text);
  try {
    for (const Path& shard : shards) SideFiles{index}.require(shard);
  } catch (const InputError& error) {
    refuse("{} names the shard {}", index.string(), error.what());
  }
  return {shards.begin(), shards.end()};
}

}  // namespace lossland::io
