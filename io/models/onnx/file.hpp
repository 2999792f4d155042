#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "landscapes/core/array.hpp"

// An ONNX file as plain structs, which keeps protobuf to one source file.
namespace lossland::io::onnx {

using Names = std::vector<std::string>;

// What remains of ONNX's element types, since all tensors of a graph are real numbers.
enum class Kind { real, integer, boolean };
// Nothing for strings, complex numbers and types of fewer than 8 bits or floats of 8.
std::optional<Kind> kind_of(Index element_type);

struct StoredTensor {
  std::string name;
  // Absent, with the values, if the element type is not supported.
  std::optional<Kind> kind;
  Array values;
  // The names that PyTorch's optimiser computed it from, where it says so.
  Names folded_from;
};

struct Body;

struct Attribute {
  // In a function: the caller's attribute that stands here.
  std::string reference;
  // A single value is a list of one.
  Indices integers;
  std::vector<double> reals;
  Names texts;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<const Body> body;
};

struct Operation {
  std::string name;
  // "Conv" in the standard domain, else "domain.Type", then ":overload" if there is one.
  std::string type;
  // An empty name stands for an absent value.
  Names inputs, outputs;
  std::map<std::string, Attribute> attributes;
};

struct Dimension {
  // 0 where the file leaves it open.
  Index extent = 0;
  std::string name;
};

struct Input {
  std::string name;
  std::optional<Kind> kind;
  std::optional<std::vector<Dimension>> shape;
};

// A graph, a subgraph or a function. Operations are in the file's order, which need not be one to run them
// in.
struct Body {
  std::vector<Input> inputs;
  Names outputs;
  std::vector<StoredTensor> initializers;
  std::vector<Operation> operations;
};

struct Function {
  Body body;
  Index opset = 0;
  std::map<std::string, Attribute> defaults;
};

struct File {
  // Its inputs leave out those that have an initializer.
  Body graph;
  // By Operation::type.
  std::map<std::string, Function> functions;
  Index opset = 0;
  std::string producer;
  // From PyTorch's dynamo exporter: for each tensor of the module, whether it is a parameter.
  std::map<std::string, bool> module_tensors;
  // Those of them that a state dict lacks: non-persistent buffers and plain attributes.
  std::set<std::string> unsaved_tensors;
  // PyTorch's older exporter names each node by a path that starts with a slash.
  bool is_from_torchscript = false;
  // Whether any initializer has `folded_from`; early releases of that exporter never write it.
  bool records_folding = false;
};

// Reads the external data too, apart from the tensors that are `given`.
File read_file(const std::filesystem::path& path, const std::map<std::string, Array>& given = {});

}  // namespace lossland::io::onnx
