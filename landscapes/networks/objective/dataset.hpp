#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "landscapes/core/column.hpp"
#include "landscapes/networks/model/table_encoding.hpp"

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
  // The name of each input column, for a table with a header.
  std::vector<std::string> headings;
  // Whether the inputs are the columns of a table, each in units of its own.
  bool is_table = false;
  TableEncoding encoding;
  // What the reader did to the data, for the user to know.
  std::vector<std::string> notes;

  Index samples() const { return inputs.front().column->samples(); }
  std::vector<ColumnPtr> columns() const;
};

}  // namespace lossland
