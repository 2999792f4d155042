// The fixtures come from tests/fixtures/make_onnx_*.py.
#include <algorithm>
#include <catch2/catch.hpp>
#include <fstream>
#include <set>
#include <sstream>

#include "io/arrays/npz.hpp"
#include "io/files.hpp"
#include "io/models/onnx/one_sample.hpp"
#include "io/models/onnx/read_onnx.hpp"
#include "io/names.hpp"
#include "landscapes/core/doubles.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/io/onnx/compare.hpp"
#include "tests/support/scratch.hpp"

using namespace lossland;
using Catch::Contains;
using Names = std::vector<std::string>;

namespace {

Path fixture(const std::string& name) { return "tests/fixtures/onnx/" + name + ".onnx"; }

struct Expectation {
  std::map<std::string, Array> arrays;
  io::SampleShapes shapes;

  explicit Expectation(const Path& file) {
    const io::ZipArchive archive(file);
    for (const std::string& name : npz_names(archive)) {
      const Shape& shape = (arrays[name] = read_npz(archive, name)).shape();
      if (name.starts_with("input_")) shapes[name.substr(6)] = {shape.begin() + 1, shape.end()};
    }
  }

  std::vector<Array> inputs(const Model& model, const Indices& samples) const {
    std::vector<Array> columns;
    for (const ModelInput& input : model.inputs)
      columns.push_back(arrays.at("input_" + input.name).rows(samples));
    return columns;
  }

  // Of the mean squared output.
  double gradient_norm(const Model& model) const {
    const Array& outputs = arrays.at("expected");
    Dataset data{"fixture", {}, column_in_memory({outputs.shape(), Doubles(outputs.size())})};
    for (const ModelInput& input : model.inputs)
      data.inputs.push_back({input.name, column_in_memory(arrays.at("input_" + input.name))});
    const Vector point = parameters_of(model);
    Vector gradient;
    make_network_landscape(model, data, {.loss = LossKind::mse})->gradient(point, gradient);
    return norm(gradient);
  }
};

Names names_of(const Model& model, TensorKind kind) {
  Names names;
  for (const ModelTensor& tensor : model.tensors)
    if (tensor.kind == kind) names.push_back(tensor.name);
  return names;
}

std::string notes_of(const std::string& name) {
  Names notes;
  io::read_onnx(fixture(name), {}, {}, &notes);
  return join(notes, "\n");
}

Parameter parameter_of(const std::string& file, const std::string& name) {
  const Layout layout = parameter_layout(
      io::read_onnx(fixture(file), {}, Expectation(fixture(file).replace_extension(".npz")).shapes));
  const auto found = std::ranges::find(layout.tensors(), name, &Parameter::name);
  REQUIRE(found != layout.tensors().end());
  return *found;
}

}  // namespace

TEST_CASE("exported models give ONNX Runtime's outputs, and PyTorch's parameters and gradient") {
  Index count = 0;
  for (const Path& file : std::set<Path>(std::filesystem::directory_iterator("tests/fixtures/onnx"), {})) {
    if (file.extension() != ".npz") continue;
    INFO(file.string());
    ++count;
    const Expectation expected(file);
    Model model;
    CHECK_NOTHROW(model = io::read_onnx(fixture(file.stem().string()), {}, expected.shapes));
    if (!model.graph) continue;
    // Another number and order of samples than the file may fix.
    const Array& outputs = expected.arrays.at("expected");
    Indices samples{1, 1, 0};
    for (Index sample = outputs.shape().front(); sample-- > 0;) samples.push_back(sample);
    CHECK_THAT(testing::difference(predict(model, expected.inputs(model, samples)), outputs.rows(samples),
                                   1e-4, 1e-5),
               Catch::Equals(""));
    for (const char* total : {"parameters", "keras_parameters"})
      if (expected.arrays.contains(total))
        CHECK(parameter_layout(model).size() == expected.arrays.at(total)[0]);
    if (expected.arrays.contains("gradient_norm"))
      CHECK(expected.gradient_norm(model) == Approx(expected.arrays.at("gradient_norm")[0]).epsilon(1e-4));
  }
  CHECK(count >= 25);
}

TEST_CASE("only trainable tensors are parameters") {
  const Model model = io::read_onnx(fixture("tensor_kinds"));
  CHECK(names_of(model, TensorKind::parameter) == Names{"bias", "ones", "zeros"});
  CHECK(names_of(model, TensorKind::frozen) == Names{"mask"});
  CHECK(names_of(model, TensorKind::statistic) == Names{"ones#2", "zeros#2"});

  const Model cnn = io::read_onnx(fixture("dynamo_cnn"));
  CHECK(names_of(cnn, TensorKind::frozen) == Names{"centre"});
  CHECK(names_of(cnn, TensorKind::statistic) == Names{"bn.running_mean", "bn.running_var"});
}

TEST_CASE("filters are found through the exporters' transposes, slices and weight norm") {
  const auto [file, name, role, filters, stride] =
      GENERATE(table<const char*, const char*, Role, Index, Index>({
          {"unsorted_opset8", "w", Role::weight, 4, 3},
          {"functions", "w", Role::weight, 3, 1},
          {"script_cnn", "depthwise.weight", Role::weight, 4, 9},
          {"script_cnn", "gn.bias", Role::normalization, 4, 1},
          {"dynamo_cnn", "gn.weight", Role::normalization, 4, 1},
          {"dynamo_cnn", "fc.parametrizations.weight.original1", Role::weight, 3, 6},
          {"script_unet", "up.weight", Role::weight, 6, 9},
          {"script_recurrent", "lstm.weight_hh_l0_reverse", Role::weight, 16, 4},
          {"script_recurrent", "gru.weight_ih_l0", Role::weight, 15, 8},
          {"script_recurrent", "gru.bias_hh_l0", Role::bias, 15, 1},
          {"script_encoder", "layer.self_attn.in_proj_weight", Role::weight, 24, 8},
          {"script_encoder", "positions", Role::weight, 8, 1},
          {"dynamo_gpt2", "lm.transformer.h.0.attn.c_attn.weight", Role::weight, 24, 1},
          {"dynamo_gpt2", "lm.transformer.wpe.weight", Role::weight, 8, 1},
      }));
  INFO(file << " " << name);
  const Parameter parameter = parameter_of(file, name);
  CHECK(parameter.role == role);
  REQUIRE(parameter.filter_count() == filters);
  CHECK(parameter.filter_axes.back().stride == stride);
}

TEST_CASE("notes say what the exporter changed and what was assumed") {
  CHECK_THAT(notes_of("script_cnn_folded"), Contains("BatchNorm multiplied in"));
  CHECK_THAT(notes_of("dynamo_cnn_folded"), Contains("absent") && Contains("bn.bias"));
  CHECK_THAT(notes_of("script_unet"), Contains("leaves sizes of x open"));
  CHECK_THAT(notes_of("steps_first"), Contains("axis 1 counts the samples"));
  CHECK(notes_of("script_cnn").empty());
  CHECK(notes_of("dynamo_cnn").empty());
}

TEST_CASE("open sizes come from the data, in any layout that fits") {
  const auto input_shape = [](const Shape& data) {
    const Model model = io::read_onnx(fixture("script_unet"), {}, {{"", data}});
    return (*model.graph)[model.inputs.front().node].shape;
  };
  for (const Shape& data : {Shape{1, 10, 4}, Shape{10, 4}, Shape{10, 4, 1}})
    CHECK(input_shape(data) == Shape{1, 10, 4});
  CHECK_THROWS_WITH(input_shape({3, 10, 4}), Contains("1 x any x any") && Contains("3x10x4"));
}

TEST_CASE("an output is chosen by name") {
  const Model scores = io::read_onnx(fixture("unsorted_opset8"), "scores");
  CHECK(predict(scores, {Array({1, 2, 3}, Doubles(6))}).to_doubles() == Doubles(8));
  CHECK_THROWS_WITH(io::read_onnx(fixture("unsorted_opset8"), "logits"), Contains("y, scores"));
}

TEST_CASE("graphs that cannot be analysed are refused with the cause") {
  const auto [name, cause] = GENERATE(table<std::string, std::string>({
      {"unsupported", "Det, Hardmax, my.Layer"},
      {"quantised", "before quantising"},
      {"cycle", "its own result"},
      {"recursive", "limit"},
      {"endless", "limit"},
      {"unsupported_branch", "Det, Hardmax"},
      {"data_sized", "(Reshape): input 2 depends on the data"},
      {"mixes_open_batch", "(Softmax) mixes samples"},
      {"mixes_softmax", "(Softmax) mixes samples"},
      {"mixes_mean", "(ReduceMean) mixes samples"},
      {"mixes_gram", "(MatMul) mixes samples"},
      {"mixes_flip", "(Slice) mixes samples"},
      {"mixes_shuffle", "(Gather) mixes samples"},
      {"mixes_regroup", "(Reshape) mixes samples"},
      {"mixes_running", "(CumSum) mixes samples"},
      {"mixes_table", "(GatherElements) mixes samples"},
      {"mixes_place", "(Add) mixes samples"},
  }));
  CHECK_THROWS_WITH(io::read_onnx(fixture(name)), Contains(name + ".onnx") && Contains(cause));
}

TEST_CASE("a damaged file is read or refused, and nothing else") {
  const testing::Scratch scratch;
  const Path damaged = scratch / "damaged.onnx";
  Random random(1, "damage");
  Index refused = 0;
  for (const char* name : {"functions", "sequence_lengths", "resizing", "assignment", "tf_cnn"}) {
    const std::string whole = read_file(fixture(name));
    write_file(damaged, whole.substr(0, whole.size() / 2));
    CHECK_THROWS_WITH(io::read_onnx(damaged), Contains("truncated"));
    for (Index trial = 0; trial < 100; ++trial) {
      std::string bytes = whole;
      bytes[random.below(std::ssize(bytes))] ^= static_cast<char>(1 << random.below(8));
      std::ofstream(damaged, std::ios::binary) << bytes;
      try {
        parameter_layout(io::read_onnx(damaged));
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 100);
}

TEST_CASE("a random graph that is split into samples computes what the whole batch does") {
  using graph::Tensor;
  constexpr Index kBatch = 3;
  Random random(2, "graphs");
  Index split = 0, mixed = 0;
  for (Index trial = 0; trial < 400; ++trial) {
    const auto graph = std::make_shared<graph::Graph>();
    const Tensor input = graph->sample_input({kBatch, 2, 3, 4});
    Tensor x = input;
    for (Index step = 0; step < 4; ++step) {
      const Index axis = random.below(x.rank()), extent = x.extent(axis);
      const Index factor = x.size() % 3 == 0 && random.below(2) == 0 ? 3 : 2 - x.size() % 2;
      const std::vector<Tensor> choices = {
          move_axis(x, axis, random.below(x.rank())),
          reshape(x, {-1, factor}),
          reshape(x, {factor, 1, -1}),
          slice(x, axis, extent - 1, ceil_div(extent, 2), -2),
          slice(x, axis, extent / 3, extent - extent / 3),
          x * sum(x, {axis}, true),
          x + layers::along_axis(iota(*graph, extent), x, axis),
          layers::softmax(x, axis),
          graph::concatenate({x, tanh(x)}, axis),
          take(x, graph->constant({{3}, Indices{0, extent - 1, extent / 2}}), axis),
          matmul(x, move_axis(x, -1, -2)),
      };
      x = choices[random.below(std::ssize(choices))];
    }
    const Model whole{graph, {{"x", input.id}}, {}, x.id};
    Doubles data(input.size());
    for (double& value : data) value = random.normal();
    try {
      const Model single = io::onnx::for_one_sample(whole, kBatch, {0});
      Doubles got = predict(single, {Array(input.shape(), data)}, Precision::float64).to_doubles();
      Doubles expected = predict(whole, {Array({1, kBatch, 2, 3, 4}, data)}, Precision::float64).to_doubles();
      std::ranges::sort(got);
      std::ranges::sort(expected);
      INFO("trial " << trial);
      CHECK_THAT(
          testing::difference({{std::ssize(got)}, got}, {{std::ssize(expected)}, expected}, 1e-9, 1e-9),
          Catch::Equals(""));
      ++split;
    } catch (const io::onnx::MixesSamples&) {
      ++mixed;
    }
  }
  CHECK(split > 80);
  CHECK(mixed > 80);
}

TEST_CASE("docs/models.md lists exactly the supported operators") {
  const std::string page = read_file("docs/models.md");
  const std::size_t start = page.find("## Operators");
  REQUIRE(start != std::string::npos);
  std::istringstream section(page.substr(start, page.find("\n#", start) - start));
  Names listed;
  for (std::string word; std::getline(section, word, '`') && std::getline(section, word, '`');)
    listed.push_back(word);
  std::ranges::sort(listed);
  CHECK(listed == io::onnx_operators());
}
