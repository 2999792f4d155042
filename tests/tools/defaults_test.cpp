// What is assumed where the command line says nothing: the scale, the loss and the order of columns.
#include <catch2/catch.hpp>
#include <cmath>

#include "io/models/model_file.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "tests/tools/run.hpp"

namespace lossland {
namespace {

using Catch::Contains;
using graph::Tensor;
using namespace testing;

// A model that takes two numbers, and two samples for it.
class Case {
 public:
  // `network` gets the input and a parameter that holds (1, 1).
  Case(const std::function<Tensor(Tensor x, Tensor w)>& network, const Array& inputs, const Array& targets) {
    const auto graph = std::make_shared<graph::Graph>();
    const Tensor x = graph->sample_input({2}), w = graph->shared_input({2});
    save_model(scratch_ / "model.h5",
               {.graph = graph,
                .inputs = {{"x", x.id}},
                .tensors = {{"w", Array({2}, Doubles{1, 1}), TensorKind::parameter, w.id}},
                .output = network(x, w).id});
    hdf5::write_file(scratch_ / "data.h5", [&](const hdf5::Group& root) {
      root.write("inputs", inputs);
      root.write("targets", targets);
    });
  }

  std::vector<std::string> line(std::vector<std::string> options = {}) const {
    options.insert(options.begin(), {"evaluate", scratch_ / "model.h5", "--data", scratch_ / "data.h5"});
    return options;
  }
  double loss(std::vector<std::string> options = {}) const {
    return result_of(line(std::move(options))).number("loss");
  }

 private:
  Scratch scratch_;
};

const Array kPixels = Array({2, 2}, Doubles{255, 0, 0, 255}).as(Dtype::uint8);
const Array kLabels({2}, Indices{0, 1});
const Array kScores({2, 2}, Doubles{3, 0, 0, 3});
const Array kOneHot({2, 2}, Doubles{1, 0, 0, 1});

TEST_CASE("pixels are not scaled twice") {
  const double right = std::log1p(std::exp(-1.0));
  const Case divides([](Tensor x, Tensor w) { return x / 255 * w; }, kPixels, kLabels);
  CHECK_THAT(refusal_of(divides.line()), Contains("data.h5") && Contains("--scale 1 "));
  CHECK(divides.loss({"--scale", "1"}) == Approx(right));
  CHECK(divides.loss({"--scale", "1/255"}) == Approx(std::log1p(std::exp(-1.0 / 255))));

  const Case in_two_steps([](Tensor x, Tensor w) { return (x * 0.125 - 1) * 0.125 * w; }, kPixels, kLabels);
  CHECK_THAT(refusal_of(in_two_steps.line()), Contains("--scale 1 "));
  const Case centres([](Tensor x, Tensor w) { return (x - 120) * w; }, kPixels, kLabels);
  CHECK_THAT(refusal_of(centres.line()), Contains("--scale 1 "));

  const Case small_digits([](Tensor x, Tensor w) { return (x - 4.9) / 6 * w; }, kPixels, kLabels);
  CHECK_THAT(refusal_of(small_digits.line()), Contains("--scale 1 "));

  const Case flags([](Tensor x, Tensor w) { return x * w; }, kOneHot.as(Dtype::uint8), kLabels);
  CHECK_THAT(refusal_of(flags.line()), Contains("all 0 or 1"));
  CHECK(flags.loss({"--scale", "1"}) == Approx(right));

  // These steps suit numbers from 0 to 1, or follow the weights.
  CHECK(Case([](Tensor x, Tensor w) { return (x - 0.5) / 0.25 * w; }, kPixels, kLabels).loss() ==
        Approx(std::log1p(std::exp(-4.0))));
  CHECK(Case([](Tensor x, Tensor w) { return x * w / 100; }, kPixels, kLabels).loss() ==
        Approx(std::log1p(std::exp(-0.01))));
  CHECK(Case([](Tensor x, Tensor w) { return x / 255 * w; }, kPixels.as(Dtype::float32), kLabels).loss() ==
        Approx(right));
}

TEST_CASE("classes that are stored as floating-point numbers are not taken for values") {
  const auto softmax = [](Tensor x, Tensor w) { return layers::softmax(x * w, 0); };
  const auto yes_or_no = [](Tensor x, Tensor w) { return sigmoid(x * w); };
  const auto linear = [](Tensor x, Tensor w) { return x * w; };
  const double sure = std::log1p(std::exp(-3.0));
  CHECK(Case(softmax, kScores, kOneHot).loss() == Approx(sure));
  CHECK(Case(yes_or_no, kScores, kOneHot).loss() == Approx((sure + std::log(2.0)) / 2));
  CHECK_THAT(refusal_of(Case(linear, kScores, kOneHot).line()), Contains("logits") && Contains("--loss"));
  CHECK(Case(linear, kScores, kOneHot).loss({"--loss", "mse"}) == Approx(2));
  CHECK(Case(linear, Array({2, 2}, Doubles{0.8, 0, 0, 0.8}), kOneHot).loss() == Approx(0.02));

  CHECK(Case(linear, Array({2, 2}, Doubles{2, 0, 0, 2}), Array({2, 2}, Doubles(4))).loss() == Approx(2));

  const auto one_logit = [](Tensor x, Tensor w) { return sum_all(x * w); };
  CHECK(Case(one_logit, kScores, kLabels).loss() == Approx(sure + 1.5));

  const Array soft({2, 2}, Doubles{0.9, 0.1, 0.1, 0.9}), zeros({2, 2}, Doubles(4));
  CHECK_THAT(refusal_of(Case(softmax, zeros, soft).line()), Contains("names no loss"));
  CHECK(Case(softmax, zeros, soft).loss({"--loss", "cross-entropy"}) == Approx(std::log(2.0)));
  CHECK(Case(yes_or_no, zeros, soft).loss() == Approx(0.16));
}

TEST_CASE("HDF5 is not written under the name of another format") {
  const Scratch scratch;
  CHECK_THAT(run({"slice", "--function", "x1^2", "-o", scratch / "slice.PNG"}).err,
             Contains("lossland plot"));
  CHECK_THAT(run({"convert", "mlp:2-2", "-o", scratch / "model.onnx"}).err, Contains("writes HDF5"));
  CHECK(std::filesystem::is_empty(scratch.folder()));
}

TEST_CASE("columns are matched by the headings that they had in training") {
  const Scratch scratch;
  const std::string model = scratch / "model.h5", training = scratch / "train.csv",
                    other = scratch / "test.csv";
  write_file(training, "age,height,label\n1,20,0\n-3,4,1\n");
  REQUIRE(run({"convert", "mlp:2-2", "--data", training, "--mean", "1,7", "-o", model}).status == kDone);
  const double loss = result_of({"evaluate", model, "--data", training}).number("loss");

  for (const char* text : {"label,Height,age\n0,20,1\n1,4,-3\n", "1,20,0\n-3,4,1\n"}) {
    write_file(other, text);
    const std::string target = text[0] == '1' ? "3" : "label";
    CHECK(result_of({"evaluate", model, "--data", other, "--target", target}).number("loss") == loss);
  }
  write_file(other, "height,age,label\n20,1,0\n4,-3,1\n");
  const Report both = result_of({"evaluate", "mlp:2-2", "--data", training, "--test-data", other});
  CHECK(both.number("test_loss") == both.number("loss"));
  CHECK(result_of({"evaluate", "mlp:2-2", "--data", scratch.folder(), "--split", "test"}).number("loss") ==
        both.number("loss"));

  write_file(other, "age,weight,label\n1,20,0\n");
  CHECK_THAT(refusal_of({"evaluate", model, "--data", other}), Contains("lacks") && Contains("height"));
  write_file(other, "id,age,height,label\n7,1,20,0\n");
  CHECK_THAT(refusal_of({"evaluate", model, "--data", other}), Contains("columns id,"));
}

}  // namespace
}  // namespace lossland
