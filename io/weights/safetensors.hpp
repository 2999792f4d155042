#pragma once

#include "io/weights/weights.hpp"

namespace lossland::io {

// `start` is the first nine or more bytes of a file.
bool is_safetensors(std::string_view start);
std::vector<NamedArray> read_safetensors(const std::filesystem::path& path);

// The files that an index of shards, such as model.safetensors.index.json, names. None for any other file.
std::vector<std::filesystem::path> shard_files(const std::filesystem::path& index);

}  // namespace lossland::io
