#pragma once

#include <string>
#include <vector>

#include "io/files.hpp"

namespace lossland {

// The other files that one file may name as parts of itself: external ONNX tensors, whatever HDF5 links
// reach, and shards. Without a rule, a stranger's model could read any file as its weights and copy it into a
// report.
struct SideFiles {
  // The file that the user named. Where it is empty, no other file may be reached.
  Path owner;
  // A model's side files must have names that start with its stem. A data set's need only lie in its folder.
  bool any_name = false;

  // Refuses a file that the owner may not read, or that is missing. The message is a clause that starts with
  // the file's name.
  void require(const Path& file) const;
};

// Allows these files, and all within these folders, as side files of any other. It replaces the earlier list.
void allow_side_files(const std::vector<std::string>& files_or_folders);

}  // namespace lossland
