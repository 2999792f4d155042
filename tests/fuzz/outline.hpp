#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/files.hpp"

// Random bytes in an HDF5 file or a zip archive would test only libhdf5 and libzip. So the fuzzer changes an
// outline in JSON, and a sound file with that content is written from it.
//
//   {"a": {...}}                              a group
//   {"a": "text"}, ["t"], 1, [1.5], true      a dataset; null is one without a shape
//   {"a": {"#": [2, 3], "f4": [1, 2]}}        a 2x3 dataset that repeats these numbers; also f8, i8 and u1
//   {"@a": ...}                               an attribute; an object without "#" is stored as JSON text
//   {"config.json": {...}, "a.h5": {...}}     at the top, the members of a zip archive
namespace lossland::fuzz {

// False if `outline` describes no file.
bool write_outlined(const Path& file, std::string_view outline);

void write_zip(const Path& file, const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace lossland::fuzz
