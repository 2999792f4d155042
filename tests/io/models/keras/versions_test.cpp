// What differs between versions and backends of Keras, against the losses that each of them computed.
#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "io/arrays/npz.hpp"
#include "io/datasets/load_dataset.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/models/keras/keras.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tests/io/models/keras/fixtures.hpp"
#include "tests/support/messages.hpp"

namespace lossland::io {
namespace {

using Catch::Contains;
using testing::message_of;

constexpr Index kSamples = 3;

std::string record_of(const std::string& name) { return Path(fixtures() / name).replace_extension(".npz"); }

double recorded(const std::string& name, const std::string& array) {
  return read_npz(ZipArchive(record_of(name)), array)[0];
}

double loss_of(const Model& model, const std::string& name, BatchNormMode mode = BatchNormMode::stored) {
  const NetworkOptions options{.batch_norm = mode, .precision = Precision::float64};
  return make_network_landscape(model, load_dataset(record_of(name)), options)
      ->value(parameters_of(model))
      .loss;
}

void check_against_keras(const std::string& name) {
  CAPTURE(name);
  const Model model = load_keras(fixtures() / name, {.fit_batch_size = kSamples});
  CHECK(loss_of(model, name) == Approx(recorded(name, "evaluation")).epsilon(1e-5));
  CHECK(loss_of(model, name, BatchNormMode::batch) == Approx(recorded(name, "training")).epsilon(1e-5));
  CHECK(std::ssize(parameters_of(model)) == static_cast<Index>(recorded(name, "parameters")));
}

// The refusal of a .h5 file without weights, whose layers are joined in a functional model.
std::string refusal_of(const std::string& version, const std::string& layers, const std::string& outputs,
                       const std::string& training = "null") {
  const testing::Scratch scratch;
  hdf5::write_file(scratch / "model.h5", [&](const hdf5::Group& root) {
    root.set_text("keras_version", version);
    root.set_text("training_config", training);
    root.set_text("model_config", R"({"class_name": "Functional", "config": {"input_layers": [["x", 0, 0]],
        "output_layers": [)" + outputs +
                                      R"(], "layers": [
        {"class_name": "InputLayer", "config": {"name": "x", "trainable": true, "batch_shape": [null, 3, 2]}},
        )" + layers + "]}}");
    root.create_group("model_weights").set_texts("layer_names", {});
  });
  return message_of([&] { load_keras(scratch / "model.h5"); });
}

std::string layer(const std::string& type, const std::string& name, const std::string& inputs,
                  const std::string& options = "") {
  return R"({"class_name": ")" + type + R"(", "config": {"trainable": true, )" + options + R"("name": ")" +
         name + R"("}, "inbound_nodes": [[)" + inputs + "]]}";
}

TEST_CASE("The loss is that of the version and backend that wrote the file") {
  Index compared = 0;
  for (const std::string& name : fixtures().names) {
    const bool is_ambiguous = name.starts_with("3") && name.ends_with("_functional.h5");
    const bool tells_all = name.ends_with(".h5") || name.find("shared") != std::string::npos ||
                           name.find("copies") != std::string::npos ||
                           name.find("preprocessed") != std::string::npos;
    if (name.find('-') == std::string::npos || name.ends_with(".npz") || is_ambiguous || !tells_all) continue;
    check_against_keras(name);
    ++compared;
  }
  CHECK(compared > 75);
}

TEST_CASE("A .h5 file that does not tell a shared layer from equal copies is refused") {
  for (const char* name : {"3.16-tensorflow/shared_functional.h5", "3.10-tensorflow/copies_functional.h5"})
    CHECK_THAT(message_of([&] { load_keras(fixtures() / name); }),
               Contains("left/twin") && Contains("right/twin") && Contains("model.keras"));
}

TEST_CASE("The model's file decides which layers are shared, whatever weights are given") {
  const std::string shared = fixtures() / "3.16-tensorflow/shared_functional.keras";
  const std::string copies = fixtures() / "3.16-tensorflow/copies_functional.keras";
  const std::string weights = fixtures() / "3.16-tensorflow/copies_functional.h5";
  CHECK(read_keras_weights(weights, shared).size() == 4);
  CHECK(read_keras_weights(weights, copies).size() == 6);
}

TEST_CASE("A file without its backend says which one lossland follows") {
  const auto follows = [](const std::string& name, const std::string& words) {
    std::vector<std::string> notes;
    CHECK(loss_of(load_keras(fixtures() / name, {.notes = &notes}), name) ==
          Approx(recorded(name, "evaluation")).epsilon(1e-5));
    CHECK_THAT(notes.at(0), Contains(words) && Contains("does not tell its backend"));
  };
  follows("3.16-tensorflow/softmax_from_logits.keras", "As Keras does on TensorFlow");
  follows("3.16-tensorflow/sigmoid_from_logits.keras", "As Keras does on TensorFlow");
  follows("3.16-jax/sigmoid_then_categorical.keras", "as on JAX");
  follows("3.16-jax/softmax_then_binary.keras", "as on JAX");
}

TEST_CASE("A version that sums activity regularisers needs the batch size") {
  CHECK_THAT(message_of([] { load_keras(fixtures() / "3.10-tensorflow/activity_flatten.h5"); }),
             Contains("--fit-batch-size"));
  for (const std::string name :
       {"2.15-tensorflow/activity_flatten.h5", "3.16-tensorflow/activity_flatten.h5"})
    CHECK(loss_of(load_keras(fixtures() / name), name) == Approx(recorded(name, "evaluation")).epsilon(1e-5));
}

TEST_CASE("The user's code is not taken for Keras's of the same name") {
  const std::map<std::string, std::string> names = {
      {"activation", "relu"}, {"regulariser", "L2"}, {"loss", "mean_squared_error"}};
  for (const auto& entry : names)
    CHECK_THAT(message_of([&] { load_keras(fixtures() / ("3.16-jax/custom_" + entry.first + ".keras")); }),
               Contains("custom") && Contains(entry.second));
}

TEST_CASE("Behaviour that is unchecked, or that mixes samples, is refused") {
  const std::string masked = layer("Masking", "m", R"(["x", 0, 0])"), output = R"(["y", 0, 0])";
  const auto after_masking = [&](const std::string& version, const std::string& last) {
    return refusal_of(version, masked + "," + last, output);
  };
  CHECK_THAT(after_masking("3.17.0", layer("Flatten", "y", R"(["m", 0, 0])")),
             Contains("masks") && Contains("3.17.0"));
  CHECK_THAT(refusal_of("3.17.0", layer("Dropout", "y", R"(["x", 0, 0, {"training": false}])"), output),
             Contains("training") && Contains("3.17.0"));
  CHECK_THAT(after_masking("3.11.3", layer("Attention", "y", R"(["m", 0, 0], ["m", 0, 0])")),
             Contains("mixes samples") && Contains("3.12"));
  CHECK_THAT(after_masking("3.16.0", layer("Reshape", "y", R"(["m", 0, 0])", R"("target_shape": [3, 2], )")),
             Contains("some backends"));
}

TEST_CASE("One loss is never taken for the sum of several, or for a weighted one") {
  const std::string first = layer("ReLU", "a", R"(["x", 0, 0])"),
                    second = layer("ELU", "b", R"(["x", 0, 0])");
  CHECK_THAT(refusal_of("3.16.0", first + "," + second, R"(["a", 0, 0], ["b", 0, 0])", R"({"loss": "mse"})"),
             Contains("--output") && Contains("a, b"));
  CHECK_THAT(refusal_of("3.16.0", first, R"(["a", 0, 0])", R"({"loss": "mse", "loss_weights": [0.5]})"),
             Contains("0.5") && Contains("--loss"));
}

}  // namespace
}  // namespace lossland::io
