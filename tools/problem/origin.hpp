#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/files.hpp"

namespace lossland {

// The bytes that loading a problem took, as measured, apart from data that could have stayed in its file.
// They include the program itself if the process has been claimed.
struct LoadCost {
  Index held = 0;
  Index peak = 0;
};

// Where a problem came from.
struct Origin {
  // The model's file name or architecture, or the formula.
  std::string name;
  // The files that were read, with those of the data's test split.
  std::vector<Path> files;
  // What the importer has to say about the model's file.
  std::vector<std::string> notes;
  std::uint64_t seed = 0;
  // Whether the weights were drawn from the seed instead of being read.
  bool is_fresh = false;
  LoadCost cost;
};

}  // namespace lossland
