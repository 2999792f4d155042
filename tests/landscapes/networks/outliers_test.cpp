#include <catch2/catch.hpp>

#include "landscapes/core/random.hpp"
#include "landscapes/networks/model/network_builder.hpp"
#include "landscapes/networks/network_landscape.hpp"

using namespace lossland;

TEST_CASE("one huge input does not spoil a slice through Winograd's method") {
  constexpr Index kSamples = 128, kChannels = 24, kSide = 10;
  NetworkBuilder builder("none", "tanh");
  const graph::Tensor image = builder.input({kChannels, kSide, kSide});
  const Model model =
      builder.finish(builder.activate(builder.convolution("conv", image, {.channels = kChannels})), 0);

  // The tanh makes the fill value harmless where a filter meets it. Elsewhere it must leave no trace.
  Doubles inputs(kSamples * image.size()), targets(kSamples * kChannels * (kSide - 2) * (kSide - 2));
  Random(0, "outliers").fill_normal(inputs);
  for (Index sample = 0; sample < kSamples; ++sample) inputs[sample * image.size() + kSide + 1] = 1e9;
  const Dataset data{
      "data.h5",
      {{"", column_in_memory(Array({kSamples, kChannels, kSide, kSide}, inputs).as(Dtype::float32))}},
      column_in_memory(Array({kSamples, kChannels, kSide - 2, kSide - 2}, targets))};

  const Vector point = parameters_of(model), direction = scaled(0.01, point.space().random({0, "direction"}));
  const auto landscape = make_network_landscape(model, data, {.loss = LossKind::mse});
  const auto wide = landscape->in_precision(Precision::float64);
  const double expected = wide->value(moved(point, 1, direction)).loss;
  CHECK(landscape->value(moved(point, 1, direction)).loss == Approx(expected).epsilon(1e-5));
  CHECK(landscape->plane(point, {&direction, 1})->values(Doubles{1}).at(0).loss ==
        Approx(expected).epsilon(1e-5));
}
