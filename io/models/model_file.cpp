#include "io/models/model_file.hpp"

#include <algorithm>
#include <set>

#include "io/models/graph_table.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using Texts = std::vector<std::string>;

constexpr const char* kFormat = "lossland_model_format";

template <class T>
Array as_array(const std::vector<T>& values) {
  return {{std::ssize(values)}, values};
}

class ModelReader {
 public:
  explicit ModelReader(const hdf5::Group& root)
      : root_(root), tables_(root.group("graph")), ids_(read_graph(tables_, *graph_)) {}

  Model read() {
    Model model{.graph = graph_};
    read_inputs(model);
    read_tensors(model);
    for (NodeId id = 0; id < graph_->size(); ++id)
      require((*graph_)[id].op != graph::Op::input || bound_.contains(id),
              "an input of the graph has no value");
    const std::vector<NodeId> output = nodes("output");
    require(output.size() == 1, "it has no single output");
    model.output = output[0];
    model.regularisers = nodes("regularisers");
    for (const NodeId id : model.regularisers)
      require(element_count((*graph_)[id].shape) == 1, "a regulariser is no scalar");

    if (root_.has_attribute("loss")) model.loss = named<LossKind>(kLossNames, root_.text("loss"));
    if (root_.has_attribute("scale")) model.preprocessing.scale = root_.number("scale");
    if (root_.has_attribute("mean")) model.preprocessing.mean = root_.numbers("mean").to_doubles();
    if (root_.has_attribute("std")) model.preprocessing.std = root_.numbers("std").to_doubles();
    if (root_.has_attribute("class_names")) model.class_names = root_.texts("class_names");
    if (root_.has_attribute("headings")) model.headings = root_.texts("headings");
    read_encoding(model.encoding);
    return model;
  }

 private:
  void read_encoding(TableEncoding& encoding) const {
    if (root_.has_attribute("missing"))
      encoding.missing = named<Missing>(kMissingNames, root_.text("missing"));
    if (root_.has_attribute("skipped_columns")) encoding.skipped = root_.texts("skipped_columns");
    if (root_.has_attribute("input_means")) encoding.means = root_.numbers("input_means").to_doubles();
    if (!root_.has_attribute("categories")) return;
    const Texts all = root_.texts("categories");
    auto next = all.begin();
    for (const double count : root_.numbers("category_counts").to_doubles()) {
      require(count >= 0 && count <= static_cast<double>(all.end() - next),
              "category_counts does not fit categories");
      encoding.categories.emplace_back(next, next + static_cast<Index>(count));
      next += static_cast<Index>(count);
    }
    require(next == all.end(), "category_counts does not fit categories");
  }

  void require(bool holds, std::string_view fault) const {
    if (!holds) refuse("{} is damaged: {}", root_.file(), fault);
  }

  template <class Enum>
  Enum named(const Texts& names, const std::string& name) const {
    const auto place = std::find(names.begin(), names.end(), name);
    require(place != names.end(),
            fmt::format("'{}' is not {}, {} or {}", name, names[0], names[1], names[2]));
    return static_cast<Enum>(place - names.begin());
  }

  std::vector<NodeId> nodes(const std::string& table) const {
    std::vector<NodeId> found;
    for (const Index number : read_indices(tables_, table)) {
      require(number >= 0 && number < std::ssize(ids_), table + " names a node that is not there");
      found.push_back(ids_[number]);
    }
    return found;
  }

  const Shape& bind(NodeId id, bool per_sample) {
    const graph::Node& node = (*graph_)[id];
    require(node.op == graph::Op::input && node.per_sample == per_sample && bound_.insert(id).second,
            "a tensor or an input is bound to the wrong node");
    return node.shape;
  }

  void read_inputs(Model& model) {
    const Texts names = tables_.dataset("input_names").read_texts();
    const std::vector<NodeId> ids = nodes("input_nodes");
    const Indices integer = read_indices(tables_, "input_is_integer");
    require(!names.empty() && ids.size() == names.size() && integer.size() == names.size(),
            "its tables of inputs disagree");
    for (std::size_t i = 0; i < names.size(); ++i) {
      bind(ids[i], true);
      model.inputs.push_back({names[i], ids[i], integer[i] != 0});
    }
  }

  void read_tensors(Model& model) {
    const Texts names = tables_.dataset("tensor_names").read_texts();
    const Texts kinds = tables_.dataset("tensor_kinds").read_texts();
    const std::vector<NodeId> ids = nodes("tensor_nodes");
    const Indices optional = tables_.has("tensor_is_optional") ? read_indices(tables_, "tensor_is_optional")
                                                               : Indices(names.size());
    require(ids.size() == names.size() && kinds.size() == names.size() && optional.size() == names.size(),
            "its tables of tensors disagree");
    const Texts paths = hdf5::paths_for(names);
    const hdf5::Group tensors = root_.group("tensors");
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Shape& shape = bind(ids[i], false);
      const hdf5::Dataset stored = tensors.dataset(paths[i]);
      if (stored.shape() != shape) {
        refuse("{}: {} has the shape {}, but the graph needs {}", root_.file(), stored.path(),
               to_string(stored.shape()), to_string(shape));
      }
      model.tensors.push_back(
          {names[i], stored.read(), named<TensorKind>(kTensorKindNames, kinds[i]), ids[i], optional[i] != 0});
    }
    // A replacement stored under a mistyped name must not pass unnoticed.
    if (const Texts stored = tensors.all_datasets(); stored.size() > names.size()) {
      std::set<std::string> used;
      for (const std::string& path : paths) used.insert(tensors.dataset(path).path());
      for (const std::string& path : stored) {
        if (!used.contains("/tensors/" + path))
          refuse("{}: /tensors/{} is not a tensor of the model", root_.file(), path);
      }
    }
  }

  const hdf5::Group& root_;
  hdf5::Group tables_;
  std::shared_ptr<graph::Graph> graph_ = std::make_shared<graph::Graph>();
  std::vector<NodeId> ids_;
  std::set<NodeId> bound_;
};

void write_tables(const hdf5::Group& tables, const Model& model, const Texts& tensor_names) {
  std::vector<NodeId> results = model.regularisers;
  results.push_back(model.output);
  for (const ModelInput& input : model.inputs) results.push_back(input.node);
  for (const ModelTensor& tensor : model.tensors) results.push_back(tensor.node);
  const Indices numbers = write_graph(tables, *model.graph, results);

  Texts input_names, tensor_kinds;
  Indices input_nodes, input_is_integer, tensor_nodes, tensor_is_optional, regularisers;
  for (const ModelInput& input : model.inputs) {
    input_names.push_back(input.name);
    input_nodes.push_back(numbers[input.node]);
    input_is_integer.push_back(input.integer ? 1 : 0);
  }
  for (const ModelTensor& tensor : model.tensors) {
    tensor_kinds.push_back(kTensorKindNames[static_cast<std::size_t>(tensor.kind)]);
    tensor_nodes.push_back(numbers[tensor.node]);
    tensor_is_optional.push_back(tensor.is_optional ? 1 : 0);
  }
  for (const NodeId id : model.regularisers) regularisers.push_back(numbers[id]);
  tables.write_texts("input_names", input_names);
  tables.write("input_nodes", as_array(input_nodes));
  tables.write("input_is_integer", as_array(input_is_integer));
  tables.write_texts("tensor_names", tensor_names);
  tables.write_texts("tensor_kinds", tensor_kinds);
  tables.write("tensor_nodes", as_array(tensor_nodes));
  tables.write("tensor_is_optional", as_array(tensor_is_optional));
  tables.write("output", Array({}, Indices{numbers[model.output]}));
  tables.write("regularisers", as_array(regularisers));
}

void write_encoding(const hdf5::Group& root, const TableEncoding& encoding) {
  // A reader of format 1 would ignore the encoding. Other models stay readable for it.
  const bool is_plain =
      encoding.categories.empty() && encoding.skipped.empty() && encoding.missing == Missing::refuse;
  root.set_integer(kFormat, is_plain ? 1 : kModelFormat);
  if (is_plain) return;
  root.set_text("missing", kMissingNames[static_cast<std::size_t>(encoding.missing)]);
  if (!encoding.skipped.empty()) root.set_texts("skipped_columns", encoding.skipped);
  if (!encoding.means.empty()) root.set_numbers("input_means", as_array(encoding.means));
  Texts all;
  Indices counts;
  for (const Texts& column : encoding.categories) {
    all.insert(all.end(), column.begin(), column.end());
    counts.push_back(std::ssize(column));
  }
  if (all.empty()) return;
  root.set_texts("categories", all);
  root.set_numbers("category_counts", as_array(counts));
}

}  // namespace

bool is_model_file(const hdf5::Group& root) { return root.has_attribute(kFormat); }

Model read_model(const hdf5::Group& root) {
  if (const double format = root.number(kFormat); format > kModelFormat) {
    refuse("{} is a model of format {}, and this version of lossland reads up to {}. Update lossland",
           root.file(), format, kModelFormat);
  }
  return ModelReader(root).read();
}

void write_model(const hdf5::Group& root, const Model& model) {
  if (!model.graph) refuse("a model file needs the model's graph, which only the native engine has");
  write_encoding(root, model.encoding);
  if (model.loss) root.set_text("loss", kLossNames[static_cast<std::size_t>(*model.loss)]);
  const Preprocessing& preprocessing = model.preprocessing;
  if (preprocessing.scale) root.set_numbers("scale", Array({}, Doubles{*preprocessing.scale}));
  if (!preprocessing.mean.empty()) root.set_numbers("mean", as_array(preprocessing.mean));
  if (!preprocessing.std.empty()) root.set_numbers("std", as_array(preprocessing.std));
  if (!model.class_names.empty()) root.set_texts("class_names", model.class_names);
  if (!model.headings.empty()) root.set_texts("headings", model.headings);

  Texts names;
  for (const ModelTensor& tensor : model.tensors) names.push_back(tensor.name);
  const Texts paths = hdf5::paths_for(names);
  const hdf5::Group tensors = root.create_group("tensors");
  for (std::size_t i = 0; i < names.size(); ++i) tensors.write(paths[i], model.tensors[i].values);
  write_tables(root.create_group("graph"), model, names);
}

void save_model(const Path& file, const Model& model) {
  hdf5::write_file(file, [&](const hdf5::Group& root) { write_model(root, model); });
}

}  // namespace lossland
