#include "io/models/keras/keras.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <set>

#include "io/arrays/npz.hpp"
#include "io/datasets/load_dataset.hpp"
#include "io/files.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/models/onnx/read_onnx.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/io/models/keras/fixtures.hpp"
#include "tests/support/messages.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::io {
namespace {

using Catch::Contains;
using testing::message_of;

std::vector<std::string> in_every_format(const std::string& name) {
  std::vector<std::string> files;
  for (const char* version : {"2/", "3/"})
    for (const char* extension : {".h5", ".keras"})
      files.push_back(fixtures() / (version + name + extension));
  return files;
}

// What Keras computed.
struct Record {
  std::string file;
  ZipArchive arrays{file};

  bool has(const std::string& name) const { return arrays.has(name + ".npy"); }
  Array operator[](const std::string& name) const { return read_npz(arrays, name); }

  KerasOptions options(const std::string& output) const {
    // Keras evaluated one sample at a time.
    KerasOptions options{.output = output, .fit_batch_size = 1};
    for (const DataInput& input : load_dataset(file, {.target = "inputs"}).inputs)
      options.sample_shapes[input.name] = input.column->sample_shape();
    return options;
  }

  void check(const Model& model, const std::string& output) const {
    std::vector<Array> inputs;
    for (const ModelInput& input : model.inputs)
      inputs.push_back((*this)["inputs/" + (input.name == "input" ? "x" : input.name)]);
    if (has("loss")) {
      const auto landscape =
          make_network_landscape(model, load_dataset(file), {.precision = Precision::float64});
      CHECK(landscape->value(parameters_of(model)).loss == Approx((*this)["loss"][0]).epsilon(1e-5));
    }
    if (has("parameters"))
      CHECK(std::ssize(parameters_of(model)) == static_cast<Index>((*this)["parameters"][0]));

    const Array expected = (*this)["outputs/" + output], got = predict(model, inputs, Precision::float64);
    REQUIRE(got.shape() == expected.shape());
    Index wrong = 0;
    for (Index i = 0; i < got.size(); ++i)
      wrong += std::abs(got[i] - expected[i]) <= 1e-5 * (1 + std::abs(expected[i])) ? 0 : 1;
    CHECK(wrong == 0);
  }
};

// The names in backquotes within a section of the manual.
std::vector<std::string> documented(const std::string& heading) {
  const std::string page = read_file("docs/models.md");
  const std::size_t start = page.find("\n### " + heading + "\n");
  REQUIRE(start != std::string::npos);
  const std::string section = page.substr(start, page.find("\n#", start + 1) - start);
  std::vector<std::string> names;
  for (std::size_t open = 0; (open = section.find('`', open)) != std::string::npos;
       open += names.back().size() + 2)
    names.push_back(section.substr(open + 1, section.find('`', open + 1) - open - 1));
  std::sort(names.begin(), names.end());
  return names;
}

const ModelTensor& tensor_named(const Model& model, const std::string& name) {
  for (const ModelTensor& tensor : model.tensors)
    if (tensor.name == name) return tensor;
  throw std::out_of_range(name);
}

// A Keras 2 file with this description and no weights.
std::string refusal_of_description(const std::string& description) {
  const testing::Scratch scratch;
  hdf5::write_file(scratch / "model.h5", [&](const hdf5::Group& root) {
    root.set_text("keras_version", "2.4.0");
    root.set_text("model_config", description);
    root.create_group("model_weights").set_texts("layer_names", {});
  });
  return message_of([&] { load_keras(scratch / "model.h5"); });
}

std::string refusal_of_layer(const std::string& type, const std::string& options) {
  return refusal_of_description(R"({"class_name": "Sequential", "config": [{"class_name": ")" + type +
                                R"(", "config": {"name": "it", "batch_input_shape": [null, 4, 4, 2], )" +
                                options + "}}]}");
}

TEST_CASE("Outputs, losses and parameter counts are those of Keras 2 and 3") {
  Index compared = 0;
  for (const std::string& name : fixtures().names) {
    const std::string file = fixtures() / name, recorded = Path(file).replace_extension(".npz");
    if (name.ends_with(".npz") || name.ends_with(".weights.h5") || !std::filesystem::exists(recorded))
      continue;
    const Record record{recorded};
    for (const std::string& array : npz_names(record.arrays)) {
      if (!array.starts_with("outputs/")) continue;
      const std::string output = array.substr(array.find('/') + 1);
      CAPTURE(name, output);
      CHECK_NOTHROW(record.check(load_keras(file, record.options(output)), output));
      ++compared;
    }
  }
  CHECK(compared > 500);
}

TEST_CASE("The manual lists what the importer supports") {
  CHECK(documented("Layers") == keras_layers());
  CHECK(documented("Activations") == keras_activations());
  CHECK(documented("Operations") == keras_operations());
}

TEST_CASE("Every supported layer, activation and operation is in a fixture") {
  std::string descriptions;
  for (const std::string& name : fixtures().names) {
    if (name.ends_with(".keras"))
      descriptions += ZipArchive(fixtures() / name).open("config.json").read_rest(1 << 24);
    if (name == "2/theano.h5") descriptions += hdf5::open(fixtures() / name).text("model_config");
  }
  for (const auto& names : {keras_layers(), keras_activations(), keras_operations()})
    for (const std::string& name : names) {
      CAPTURE(name);
      // Keras writes hard_swish as hard_silu.
      CHECK((descriptions.find('"' + name + '"') != std::string::npos || name == "hard_swish"));
    }
}

TEST_CASE("Frozen layers hold no parameters, and keep their statistics in every mode") {
  for (const std::string& file : in_every_format("nested")) {
    CAPTURE(file);
    const Model model = load_keras(file);
    CHECK(tensor_named(model, "stack/frozen/kernel").kind == TensorKind::frozen);
    CHECK(tensor_named(model, "twice/kernel").kind == TensorKind::parameter);
    for (const ModelTensor& tensor : model.tensors)
      if (tensor.name.starts_with("base/")) CHECK(tensor.kind == TensorKind::frozen);
    CHECK(state_of(model).size() == 8);
  }
}

TEST_CASE("Within TimeDistributed, Keras 3 takes the statistics of each step and Keras 2 those of all") {
  const std::string version = GENERATE("2.4.0", "3.0.0");
  const testing::Scratch scratch;
  hdf5::write_file(scratch / "model.h5", [&](const hdf5::Group& root) {
    root.set_text("keras_version", version);
    root.set_text("model_config", R"({"class_name": "Sequential", "config": [{"class_name": "TimeDistributed",
        "config": {"name": "it", "trainable": true, "batch_input_shape": [null, 2, 1], "layer": {
        "class_name": "BatchNormalization",
        "config": {"name": "norm", "trainable": true, "center": false, "epsilon": 0}}}}]})");
    const hdf5::Group weights = root.create_group("model_weights"), layer = weights.create_group("it");
    const std::vector<std::string> names = {"gamma", "moving_mean", "moving_variance"};
    weights.set_texts("layer_names", {"it"});
    layer.set_texts("weight_names", names);
    for (const std::string& name : names) layer.write(name, {{1}, Doubles{1}});
  });
  const Model model = load_keras(scratch / "model.h5");
  const Dataset data{"",
                     {{"", column_in_memory({{2, 2, 1}, Doubles{-7, 1, -1, 7}})}},
                     column_in_memory({{2, 2, 1}, Doubles{-1, -1, 1, 1}})};
  const auto loss = [&](BatchNormMode mode) {
    return make_network_landscape(model, data, {.batch_norm = mode})->value(parameters_of(model)).loss;
  };
  CHECK(loss(BatchNormMode::stored) == Approx((49 + 1 + 9 + 25) / 4.0));
  // Each step alone becomes -1 and 1; all together are divided by 5.
  CHECK(loss(BatchNormMode::batch) == Approx(version == "3.0.0" ? 0 : (0.16 + 1.44) / 2).margin(1e-6));
}

TEST_CASE("Weights files are matched to layers whose names differ") {
  for (const std::string weights : {"2/nested.weights.h5", "2/nested_weights.h5", "3/nested.weights.h5"}) {
    const Record record{fixtures() / (weights.substr(0, 2) + "nested.weights.npz")};
    for (const char* extension : {".h5", ".keras"}) {
      const std::string file = fixtures() / (weights.substr(0, 2) + "nested" + extension);
      CAPTURE(weights, file);
      record.check(load_weights(load_keras(file), fixtures() / weights, file), "0");
    }
    CHECK_THAT(message_of([&] { load_keras(fixtures() / weights); }), Contains("weights only"));
    const std::string other = fixtures() / "3/squared_error.h5";
    CHECK_THAT(message_of([&] { load_weights(load_keras(other), fixtures() / weights, other); }),
               Contains(weights) && Contains("layers"));
  }
}

TEST_CASE("A network has the same filters from Keras as from ONNX") {
  // The two store each kernel in another order, but a filter's sum of squares does not depend on that.
  const auto filter_norms = [](const Model& model) {
    const Doubles point = parameters_of(model).to_doubles();
    const Layout layout = parameter_layout(model);
    std::vector<std::pair<Role, std::vector<double>>> norms;
    for (const Parameter& tensor : layout.tensors()) {
      auto& squares = norms.emplace_back(tensor.role, tensor.filter_count()).second;
      for (Index i = 0; i < tensor.size(); ++i)
        squares[tensor.filter_of(i)] += std::pow(point[tensor.offset + i], 2);
    }
    return norms;
  };
  const auto norms = filter_norms(load_keras(fixtures() / "3/twin.keras"));
  CHECK(norms == filter_norms(read_onnx(fixtures() / "3/twin.onnx")));
  Indices counts;
  for (const auto& [role, squares] : norms)
    if (role == Role::weight) counts.push_back(std::ssize(squares));
  CHECK(counts == Indices{4, 8, 3, 5});
}

TEST_CASE("An open extent comes from the data, or is noted") {
  const std::string file = fixtures() / "3/open_length.keras";
  const auto input_shape = [&](const KerasOptions& options) {
    const Model model = load_keras(file, options);
    CHECK(model.inputs.at(0).integer);
    return (*model.graph)[model.inputs.at(0).node].shape;
  };
  CHECK(input_shape({.sample_shapes = {{"", {9}}}}) == Shape{9});
  CHECK(input_shape({.sample_shapes = {{"", {9, 1}}}}) == Shape{9});
  CHECK_THAT(message_of([&] { input_shape({.sample_shapes = {{"", {9, 2}}}}); }), Contains("9x2"));
  std::vector<std::string> notes;
  CHECK(input_shape({.notes = &notes}) == Shape{32});
  CHECK_THAT(notes.at(0), Contains("without data"));
}

TEST_CASE("Everything unsupported is listed at once") {
  for (const std::string& file : in_every_format("unsupported"))
    CHECK_THAT(message_of([&] { load_keras(file); }),
               Contains(file) && Contains("LSTM with stateful (memory)") && Contains("Lambda (shift)") &&
                   Contains("Doubling (double)") && Contains("cube (last)") && Contains("Orthogonal") &&
                   Contains("ONNX"));
}

TEST_CASE("A loss is never replaced unasked") {
  const std::map<std::string, std::string> causes = {{"absolute_error", "mae"},
                                                     {"smoothed", "label_smoothing"},
                                                     {"clipped", "from_logits"},
                                                     {"masked_output", "-100"}};
  for (const auto& [name, cause] : causes)
    for (const std::string& file : in_every_format(name)) {
      CHECK_THAT(message_of([&] { load_keras(file); }), Contains(cause) && Contains("--loss"));
      CHECK_FALSE(load_keras(file, {.loss_is_given = true}).loss);
    }
}

TEST_CASE("Binary cross-entropy after a saturated softmax is finite and exact") {
  Model model = load_keras(fixtures() / "3/softmax_binary.keras");
  for (ModelTensor& tensor : model.tensors)
    tensor.values = {tensor.values.shape(), Doubles(tensor.values.size())};
  model.tensors.back().values = {{3}, Doubles{200, 0, 0}};
  const Dataset data{
      "", {{"", column_in_memory({{1, 4}, Doubles(4)})}}, column_in_memory({{1, 3}, Doubles{0, 1, 0}})};
  // 1 - p is 2 exp(-200) for the first class, and p is exp(-200) for the second.
  CHECK(make_network_landscape(model, data)->value(parameters_of(model)).loss ==
        Approx((400 - std::log(2)) / 3));
}

TEST_CASE("Old, damaged and senseless files are refused with the cause") {
  CHECK_THAT(message_of([] { load_keras(fixtures() / "2/keras1.h5"); }),
             Contains("Keras 1") && Contains("1.2.2"));
  CHECK_THAT(message_of([] { load_keras(fixtures() / "3/merges.h5", {"sum"}); }), Contains("is_dot"));
  const testing::Scratch scratch;
  for (const std::string& file : in_every_format("nested")) {
    const std::string bytes = read_file(file);
    write_file(scratch / "cut", bytes.substr(0, bytes.size() / 2));
    CHECK_THAT(message_of([&] { load_keras(scratch / "cut"); }), Contains("truncated"));
  }
  CHECK_THAT(refusal_of_description("{\"class_name\": "), Contains("invalid JSON"));
  CHECK_THAT(refusal_of_description(std::string(100'000, '[')), Contains("limit of 200 levels"));
  CHECK_THAT(refusal_of_description(R"({"class_name": "Mine", "config": {}})"),
             Contains("Mine (the model itself)"));
  CHECK_THAT(refusal_of_description(R"({"class_name": "Model", "config": {"layers": [
      {"name": "x", "class_name": "InputLayer", "config": {"batch_input_shape": [null, 2]}},
      {"name": "loop", "class_name": "Add", "config": {}, "inbound_nodes": [[["x", 0, 0], ["loop", 0, 0]]]}],
      "input_layers": [["x", 0, 0]], "output_layers": [["loop", 0, 0]]}})"),
             Contains("nothing computes"));
  CHECK_THAT(refusal_of_layer("Dense", R"("units": 2)"), Contains("1 layers with weights"));
  CHECK_THAT(refusal_of_layer("Dense", R"("dtype": "int8_from_float32")"), Contains("quantised"));
  CHECK_THAT(refusal_of_layer("Softmax", R"("axis": 0)"), Contains("mixes samples"));
  CHECK_THAT(refusal_of_layer("MaxPooling2D", R"("pool_size": 2, "strides": 0)"),
             Contains("'it'") && Contains("strides"));
  CHECK_THAT(refusal_of_layer("MaxPooling1D", R"("pool_size": 2)"), Contains("axes"));
  CHECK_THAT(refusal_of_layer("Reshape", R"("target_shape": "flat")"), Contains("target_shape"));
}

}  // namespace
}  // namespace lossland::io
