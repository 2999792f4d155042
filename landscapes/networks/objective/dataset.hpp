#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "landscapes/core/column.hpp"

namespace lossland {

ColumnPtr column_in_memory(Array values);
// Reads all of `source` now, and goes back to it after release().
ColumnPtr column_read_ahead(ColumnPtr source);

struct DataInput {
  // Empty where there is only one.
  std::string name;
  ColumnPtr column;
  // For image files, the value of a white pixel: 255 or 65535. For any other data, 0.
  double white = 0;
};

struct Dataset {
  // The file or name, for messages.
  std::string source;
  std::vector<DataInput> inputs;
  // Absent when the targets are the preprocessed inputs.
  ColumnPtr targets;
  // What each class number stands for, where the labels were text.
  std::vector<std::string> class_names;
  // The name of each number in a sample, where the inputs are the columns of a table with a header.
  std::vector<std::string> headings;
  // Whether the inputs are the columns of a table, each in units of its own.
  bool is_table = false;

  Index samples() const { return inputs.front().column->samples(); }
  std::vector<ColumnPtr> columns() const;
};

}  // namespace lossland
