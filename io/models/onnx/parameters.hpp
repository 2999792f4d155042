#pragma once

#include <optional>
#include <string>

#include "io/models/onnx/file.hpp"
#include "landscapes/networks/model/model.hpp"

// ONNX does not say which stored tensors were trained. These rules tell them from the rest.
namespace lossland::io::onnx {

// What an initializer is by its type, values and the exporter's metadata. Nothing for a mere constant.
std::optional<TensorKind> stated_kind(const File& file, const StoredTensor& tensor);

// ONNX's recurrent layers have two biases, and tf2onnx fills the second with zeros where Keras has one. This
// keeps only the first in the stored tensor.
void drop_added_biases(File& file);

// Freezes the parameters that no derivative reaches, such as a mask, and makes all names differ.
void settle_tensors(Model& model);

// Signs that the exporter changed the parameters, one sentence each.
Names export_notes(const File& file);

}  // namespace lossland::io::onnx
