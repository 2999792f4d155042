#pragma once

#include <string>
#include <vector>

namespace lossland {

// What becomes of a table's row with an empty cell.
enum class Missing { refuse, drop, mean };
inline const std::vector<std::string> kMissingNames = {"refuse", "drop", "mean"};

// How a table's cells become a model's inputs. The model remembers it, so that other tables are read alike.
struct TableEncoding {
  // For each input column, its texts in the order of their one-hot inputs, or none if it holds numbers. The
  // whole is empty if no column holds text.
  std::vector<std::vector<std::string>> categories;
  // The headings of the columns that are left out.
  std::vector<std::string> skipped;
  Missing missing = Missing::refuse;
  // Each input's mean over the training data, if it is known. Missing::mean fills it in.
  std::vector<double> means;
};

}  // namespace lossland
