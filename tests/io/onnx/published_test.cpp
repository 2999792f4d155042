// ONNX's published node cases, and tests that need to edit a file.
#define ONNX_NAMESPACE onnx
#define ONNX_ML 1
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <fstream>
#include <iostream>
#include <set>

#include "io/files.hpp"
#include "io/models/onnx/file.hpp"
#include "io/models/onnx/read_onnx.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/io/onnx/compare.hpp"
#include "tests/support/scratch.hpp"

using namespace lossland;
namespace fs = std::filesystem;
using Catch::Contains;
using onnx::ModelProto;
using onnx::TensorProto;

namespace {

// Cases of supported operators that use something refused, by a word of the refusal.
const std::vector<std::string> kLimits = {
    "is not supported",      // MaxPool's indices, BatchNormalization's running statistics, tf_crop_and_resize
    "only the reduction",    // ScatterND and ScatterElements that add or multiply
    "complex or quantised",  // types
};

// Cases that are left out, by a part of their name.
const std::vector<std::string> kLeftOut = {
    // They expect random masks or the statistics of the batch, which here are an analysis's choice.
    "training",
    // They place the corners by a fractional output size, unlike ONNX Runtime and PyTorch.
    "downsample_scales_linear_align_corners", "downsample_scales_cubic_align_corners",
    // It counts the part of a window beyond the padding, unlike ONNX Runtime and PyTorch.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    // ONNX 1.12 stores their bfloat16 numbers as integers.
    "BFLOAT16"};

bool has_any(std::string_view text, const std::vector<std::string>& words) {
  return std::ranges::any_of(words, [&](const std::string& word) { return text.find(word) != text.npos; });
}

template <class Message>
Message parsed(const Path& file) {
  Message message;
  REQUIRE(message.ParseFromString(read_file(file)));
  return message;
}

Path saved(const ModelProto& model, const Path& file) {
  std::ofstream(file, std::ios::binary) << model.SerializeAsString();
  return file;
}

void list_operators(const onnx::GraphProto& graph, std::set<std::string>& types) {
  for (const onnx::NodeProto& node : graph.node()) {
    types.insert(node.domain().empty() ? node.op_type() : node.domain());
    for (const onnx::AttributeProto& attribute : node.attribute()) list_operators(attribute.g(), types);
  }
}

onnx::NodeProto& add_node(ModelProto& model, const std::string& type, const std::vector<std::string>& inputs,
                          const std::string& output) {
  onnx::NodeProto& node = *model.mutable_graph()->add_node();
  node.set_op_type(type);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  return node;
}

class NodeCase {
 public:
  NodeCase(const Path& folder, Path scratch)
      : model_(parsed<ModelProto>(folder / "model.onnx")), scratch_(std::move(scratch)) {
    list_operators(model_.graph(), operators);
    const std::vector<std::string> supported = io::onnx_operators();
    const auto is_plain = [](const onnx::ValueInfoProto& value) {
      return io::onnx::kind_of(value.type().tensor_type().elem_type()).has_value();
    };
    const onnx::GraphProto& graph = model_.graph();
    fits = std::ranges::includes(supported, operators) && std::ranges::all_of(graph.input(), is_plain) &&
           std::ranges::all_of(graph.output(), is_plain);
    if (!fits) return;
    // Expected values that were computed in 16 bits are a few roundings off.
    const int type = graph.output(0).type().tensor_type().elem_type();
    if (type == TensorProto::FLOAT16) tolerance_ = 0x1p-9;
    if (type == TensorProto::BFLOAT16) tolerance_ = 0x1p-6;

    // Every input becomes an initializer. With the outputs stored beside them, the importer decodes them all.
    const auto store = [&](ModelProto& model, const char* role, int i, const std::string& name) {
      TensorProto& tensor = *model.mutable_graph()->add_initializer();
      tensor = parsed<TensorProto>(folder / "test_data_set_0" / fmt::format("{}_{}.pb", role, i));
      tensor.set_name(name);
    };
    for (int i = 0; i < graph.input_size(); ++i) store(model_, "input", i, graph.input(i).name());
    ModelProto all = model_;
    for (int i = 0; i < graph.output_size(); ++i) store(all, "output", i, graph.output(i).name());
    for (const io::onnx::StoredTensor& tensor : io::onnx::read_file(saved(all, scratch_)).graph.initializers)
      values_[tensor.name] = tensor.values;
  }

  std::set<std::string> operators;
  bool fits = false;
  // How many outputs were also compared sample by sample.
  Index batched = 0;

  // False if the case meets one of kLimits.
  bool check() {
    bool complete = true;
    for (const onnx::ValueInfoProto& output : model_.graph().output()) {
      INFO(output.name());
      try {
        if (!check_with_data(output.name())) check_without_data(output.name());
      } catch (const InputError& error) {
        if (!has_any(error.what(), kLimits)) FAIL_CHECK(error.what());
        complete = false;
      }
    }
    return complete;
  }

 private:
  void compare(const Array& got, const std::string& output) const {
    CHECK_THAT(testing::difference(got, values_.at(output), tolerance_, 1e-6), Catch::Equals(""));
  }

  static Array as_one_sample(const Array& values) {
    Shape shape = values.shape();
    if (shape.empty() || shape.front() != 1) shape.insert(shape.begin(), 1);
    return values.reshaped(shape);
  }

  // The first input is the data: as one sample, and as a batch where its rows do not meet.
  bool check_with_data(const std::string& output) {
    if (model_.graph().input_size() == 0) return false;
    const std::string& name = model_.graph().input(0).name();
    const Array& data = values_.at(name);
    if (data.size() == 0) return false;
    ModelProto model = model_;
    auto& stored = *model.mutable_graph()->mutable_initializer();
    stored.erase(
        std::ranges::find_if(stored, [&](const TensorProto& tensor) { return tensor.name() == name; }));
    auto& shape =
        *model.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type()->mutable_shape();
    shape.clear_dim();
    for (const Index extent : data.shape()) shape.add_dim()->set_dim_value(extent);
    saved(model, scratch_);
    try {
      const Model whole = io::read_onnx(scratch_, output, {{name, data.shape()}});
      compare(predict(whole, {as_one_sample(data)}, Precision::float64), output);
    } catch (const InputError& error) {
      if (has_any(error.what(), {"depends on the data", "from the inputs' values", "any input"}))
        return false;
      throw;
    }
    if (data.shape().empty() || data.shape().front() == 1) return true;
    try {
      std::vector<std::string> notes;
      const Model single = io::read_onnx(scratch_, output, {}, &notes);
      // A recurrent layer has its samples on axis 1, which the fixtures cover.
      if (!notes.empty()) return true;
      const Array rows = predict(single, {data}, Precision::float64);
      ++batched;
      // The output may have its samples on any axis.
      const auto sorted = [](const Array& values) {
        Doubles all = values.to_doubles();
        std::erase_if(all, [](double value) { return std::isnan(value); });
        std::ranges::sort(all);
        return Array({std::ssize(all)}, all);
      };
      CHECK_THAT(testing::difference(sorted(rows), sorted(values_.at(output)), tolerance_, 1e-6),
                 Catch::Equals(""));
    } catch (const InputError& error) {
      CHECK_THAT(error.what(), Contains("mixes samples"));
    }
    return true;
  }

  // For operators of shapes and constants: their result plus an input of zero.
  void check_without_data(const std::string& output) {
    ModelProto model = model_;
    onnx::ValueInfoProto& zero = *model.mutable_graph()->add_input();
    zero.set_name("added zero");
    zero.mutable_type()->mutable_tensor_type()->set_elem_type(TensorProto::FLOAT);
    zero.mutable_type()->mutable_tensor_type()->mutable_shape();
    const bool is_empty = values_.at(output).size() == 0;
    if (is_empty) add_node(model, "Shape", {output}, "its shape");
    add_node(model, "Add", {is_empty ? "its shape" : output, "added zero"}, "the sum");
    model.mutable_graph()->add_output()->set_name("the sum");
    const Model sum = io::read_onnx(saved(model, scratch_), "the sum");
    const Array got = predict(sum, {Array({1}, Doubles{0})}, Precision::float64);
    const Shape& shape = values_.at(output).shape();
    if (is_empty) {
      CHECK(got.to_doubles() == Doubles(shape.begin(), shape.end()));
    } else {
      compare(got, output);
    }
  }

  ModelProto model_;
  Path scratch_;
  double tolerance_ = 1e-3;
  std::map<std::string, Array> values_;
};

TensorProto& moved_outside(ModelProto& model, const std::map<std::string, std::string>& entries) {
  TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
  tensor.clear_raw_data();
  tensor.clear_external_data();
  tensor.set_data_location(TensorProto::EXTERNAL);
  for (const auto& [key, value] : entries) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return tensor;
}

}  // namespace

TEST_CASE("ONNX's node cases pass, and with the fixtures they cover every operator") {
  const char* const other = std::getenv("LOSSLAND_ONNX_NODE_CASES");
  const Path cases = other != nullptr ? other : "/usr/share/libonnx-testdata/data/node";
  INFO("the cases come from Debian's libonnx-testdata, or from the folder LOSSLAND_ONNX_NODE_CASES");
  REQUIRE(fs::is_directory(cases));
  const testing::Scratch scratch;
  std::set<std::string> covered;
  Index run = 0, limited = 0, left_out = 0, batched = 0;
  for (const Path& folder : std::set<Path>(fs::directory_iterator(cases), {})) {
    const std::string name = folder.filename().string();
    INFO(name);
    NodeCase node(folder, scratch / "case.onnx");
    if (!node.fits) continue;
    if (has_any(name, kLeftOut)) {
      ++left_out;
    } else if (node.check()) {
      ++run;
      covered.merge(node.operators);
    } else {
      ++limited;
    }
    batched += node.batched;
  }
  std::cout << fmt::format("ONNX node cases: {} run ({} outputs also as a batch), {} refused, {} left out\n",
                           run, batched, limited, left_out);
  CHECK(limited * 20 < run);
  CHECK(batched * 3 > run);

  for (Path file : fs::directory_iterator("tests/fixtures/onnx"))
    if (file.extension() == ".npz")
      list_operators(parsed<ModelProto>(file.replace_extension(".onnx")).graph(), covered);
  for (const std::string& type : io::onnx_operators())
    if (!covered.contains(type)) FAIL_CHECK("no test runs " << type);
}

TEST_CASE("external data is read from inside the model's folder only") {
  const testing::Scratch scratch;
  const Path original = "tests/fixtures/onnx/unsorted_opset8.onnx", folder = scratch / "model";
  ModelProto model = parsed<ModelProto>(original);
  const std::string bytes = model.graph().initializer(0).raw_data();
  fs::create_directories(folder / "model_weights");
  write_file(folder / "model_weights/w.bin", "12345" + bytes);
  write_file(scratch / "outside.bin", bytes);
  fs::create_symlink(scratch / "outside.bin", folder / "link.bin");
  const auto with = [&](const std::map<std::string, std::string>& entries) {
    moved_outside(model, entries);
    return saved(model, folder / "model.onnx");
  };

  const Path good = with({{"location", "model_weights/w.bin"}, {"offset", "5"}, {"length", "48"}});
  CHECK(parameters_of(io::read_onnx(good)).to_doubles() ==
        parameters_of(io::read_onnx(original)).to_doubles());
  CHECK(io::onnx_data_files(good) == std::vector<Path>{folder / "model_weights/w.bin"});

  for (const std::string& location :
       {std::string("../outside.bin"), scratch / "outside.bin", std::string("link.bin")})
    CHECK_THROWS_WITH(io::read_onnx(with({{"location", location}})), Contains("outside the file's folder"));
  CHECK_THROWS_WITH(io::read_onnx(with({{"location", "model.gone"}})),
                    Contains("model.gone, which is missing"));
  CHECK_THROWS_WITH(io::read_onnx(with({{"location", "model_weights/w.bin"}, {"offset", "6"}})),
                    Contains("truncated"));
  CHECK_THROWS_WITH(io::read_onnx(with({{"location", "model_weights/w.bin"}, {"offset", "-1"}})),
                    Contains("not a valid"));
  CHECK_THROWS_WITH(io::read_onnx(with({{"location", "model_weights/w.bin"}, {"length", "4"}})),
                    Contains("do not fill"));
}
