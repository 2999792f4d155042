#pragma once

#include "landscapes/core/array.hpp"
#include "landscapes/networks/model/table_encoding.hpp"

namespace lossland::io {

// Turns each text column of `cells`, which holds places in the column's categories, into one-hot inputs, and
// fills in each NaN with the input's mean. Sets the encoding's means if it needs them and has none.
Array encode_table(const Array& cells, const std::vector<std::string>& names, TableEncoding& encoding);

}  // namespace lossland::io
