// What only a device with memory of its own shows.
#include <catch2/catch.hpp>

#include "landscapes/graph/derivatives.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "landscapes/wrappers/subspace.hpp"
#include "tests/gpu/devices.hpp"
#include "tests/support/messages.hpp"

using namespace lossland;
using namespace lossland::testing;
using graph::Tensor;

namespace {

// Every step is interpreted, and a tile holds few samples.
constexpr gpu::Tuning kSmallTiles{kNever, kNever, 1, 1 << 17};

// A driver that has a limit for one allocation, as OpenCL's do.
class WithSmallBlocks : public gpu::Runtime {
 public:
  static constexpr Index kLargest = 1 << 18;

  const gpu::Properties& properties() const override { return inner_->properties(); }
  gpu::Memory allocate(Index bytes) override {
    return bytes > kLargest ? gpu::Memory::none : inner_->allocate(bytes);
  }
  void free(gpu::Memory memory) override { inner_->free(memory); }
  void write(gpu::Memory to, Index offset, std::span<const std::byte> from) override {
    inner_->write(to, offset, from);
  }
  void read(gpu::Memory from, Index offset, std::span<std::byte> to) override {
    inner_->read(from, offset, to);
  }
  std::string compile(const std::string& source) const override { return inner_->compile(source); }
  gpu::Kernel load(const std::string& binary) override { return inner_->load(binary); }
  void launch(gpu::Kernel kernel, gpu::Grid grid, std::span<const gpu::Word> arguments) override {
    inner_->launch(kernel, grid, arguments);
  }
  void multiply(const gpu::MatrixProduct& product) override { inner_->multiply(product); }
  void wait() override { inner_->wait(); }

 private:
  std::unique_ptr<gpu::Runtime> inner_ = open_runtime();
};

const Backend& device() {
  static const Backend& backend = device_with({.tuning = kSmallTiles});
  return backend;
}

Dataset table(Index samples, Index width) {
  Indices labels = index_range(samples);
  for (Index& label : labels) label %= 3;
  return {.inputs = {{"", column_in_memory(normal_array({samples, width}, 0))}},
          .targets = column_in_memory({{samples}, labels})};
}

struct Network {
  Network(const Backend& backend, const Dataset& data, const Model& model, NetworkOptions options = {})
      : point(parameters_of(model, kDouble, backend).in(kDouble)),
        direction(point.space().random({1, "direction"}, Distribution::signs)) {
    options.precision = kDouble;
    options.backend = &backend;
    landscape = make_network_landscape(model, data, options);
  }

  Doubles product() const { return (*landscape->curvature(point, Matrix::hessian) * direction).to_doubles(); }

  Vector point, direction;
  LandscapePtr landscape;
};

Model mlp(const Dataset& data, const std::string& normalization = "none") {
  return make_architecture("mlp:6-20-3", &data, {.normalization = normalization, .activation = "tanh"});
}

Traffic traffic_of(const Backend& backend, const std::function<void()>& work) {
  const Traffic before = backend.traffic();
  work();
  const Traffic after = backend.traffic();
  return {after.launches - before.launches, after.threads - before.threads,
          after.library_products - before.library_products, after.bytes_to_host - before.bytes_to_host,
          after.bytes_from_host - before.bytes_from_host};
}

}  // namespace

TEST_CASE("a network over several tiles has the CPU's values and products, in each mode of BatchNorm") {
  const auto mode = GENERATE(BatchNormMode::stored, BatchNormMode::recompute, BatchNormMode::batch);
  const Dataset data = table(150, 6);
  const Model model = mlp(data, "batch");
  const NetworkOptions options{.weight_decay = 0.01, .batch_norm = mode, .batch_norm_samples = 70};
  Indices rows = Random(0, "rows").permutation(150);
  rows.resize(141);
  const auto results = [&](const Backend& backend) {
    Network network(backend, data, model, options);
    network.landscape = network.landscape->on_samples(rows);
    Doubles all = network.product();
    for (const Value& value :
         network.landscape->plane(network.point, {&network.direction, 1})->values(Doubles{0, 0.1, -0.2}))
      all.insert(all.end(), {value.loss, value.standard_error, value.accuracy.value()});
    return all;
  };
  check_close(results(device()), results(host_backend()));
}

TEST_CASE("results depend neither on what is kept nor on which calls share a launch") {
  const auto mode = GENERATE(BatchNormMode::stored, BatchNormMode::batch);
  const Dataset data = table(150, 6);
  const Model model = mlp(data, "batch");
  const Network kept(device(), data, model, {.batch_norm = mode, .batch_norm_samples = 150});
  for (const Index memory : {0, 200'000})
    CHECK(Network(device(), data, model, {.batch_norm = mode, .batch_norm_samples = 150, .memory = memory})
              .product() == kept.product());

  const Backend& roomy = device_with({.tuning = gpu::Tuning{kNever, kNever, 1, 1 << 26}});
  const Network network(roomy, data, model, {.batch_norm = mode});
  const auto hessian = network.landscape->curvature(network.point, Matrix::hessian);
  const std::vector vectors = {network.point, network.direction, scaled(2, network.point)};
  CHECK(hessian->multiply(vectors)[1].to_doubles() == network.product());
}

TEST_CASE("after set-up, only scalars cross to or from the host, and points share their launches") {
  const Backend& backend = device_with({.tuning = gpu::Tuning{kNever, kNever, 1, 1 << 26}});
  const Dataset data = table(300, 6);
  const Network network(backend, data, mlp(data));
  const auto warm = [&](const std::function<void()>& work) {
    work();
    return traffic_of(backend, work);
  };
  const auto hessian = network.landscape->curvature(network.point, Matrix::hessian);
  const Traffic product = warm([&] { *hessian* network.direction; });
  CHECK((product.launches > 0 && product.bytes_to_host == 0 && product.bytes_from_host == 0));

  Vector gradient;
  const Traffic step = warm([&] { network.landscape->gradient(network.point, gradient); });
  CHECK((step.bytes_to_host <= 64 && step.bytes_from_host <= 64));

  const auto plane = network.landscape->plane(network.point, {&network.direction, 1});
  const Traffic one = warm([&] { plane->values(Doubles(1)); }),
                many = warm([&] { plane->values(Doubles(20)); });
  CHECK(many.launches == one.launches);
  CHECK((many.bytes_to_host == 20 * one.bytes_to_host && one.bytes_to_host <= 64));

  CHECK(warm([&] { network.point.space().random({2, "noise"}); }).bytes_from_host == 0);
  for (const auto kind : {ProjectionKind::fastfood, ProjectionKind::dense, ProjectionKind::sparse}) {
    const auto projection = backend.projection({kind, network.point.size(), 4});
    const Traffic there_and_back =
        warm([&] { projection->adjoint(projection->lift(Doubles(4, 1), network.point, kDouble)); });
    CHECK((there_and_back.bytes_to_host == 4 * 8 && there_and_back.bytes_from_host == 4 * 8));
  }
}

TEST_CASE("a device draws the CPU's dropout masks, and sends nothing for them") {
  const RandomMask mask{{3, "dropout", Index{1} << 40}, 13, 1U << 30};
  graph::Graph graph;
  const Tensor x = graph.sample_input({mask.size});
  const ProgramPtr program =
      device().compile(graph, {.columns = {x.id}, .outputs = {x.id}}, Precision::float32);
  for (const Indices& rows : {Indices{5, 6, 7}, Indices{900, 2, 2, 31}}) {
    Vector drawn = device().allocate(std::ssize(rows) * mask.size, Precision::float32);
    const auto session = program->start({}, {{device().random_mask(mask)}, rows});
    CHECK(traffic_of(device(), [&] { session->run({{}, {drawn.edit()}}); }).bytes_from_host == 0);
    CHECK(drawn.to_doubles() == host_backend().random_mask(mask)->read(rows).to_doubles());
  }
}

TEST_CASE("the sums of rows take unequal weights") {
  const Vector rows = uploaded(device(), Doubles{1, 2, 6, 0, 4, 8});
  const std::vector<RowSum> sums = device().row_sums(rows, Doubles{0, 1, 2}, 3);
  CHECK((sums.size() == 2 && sums[0].sum == 9 && sums[0].spread == 2 && sums[1].sum == 12 &&
         sums[1].spread == 0));
}

TEST_CASE("combinations and inner products take more vectors than one launch does") {
  constexpr Index kCount = 37, kSize = 9000;
  const auto results = [&](const Backend& backend) {
    std::vector<Vector> terms;
    for (Index i = 0; i < kCount; ++i) terms.push_back(backend.upload(normal_array({kSize}, i), kDouble));
    std::vector<View> views;
    for (Vector& term : terms) views.push_back(term.edit());
    backend.combine(std::span(views).first(3), normal_array({3 * kCount}, 99).to_doubles(), views);
    return dots(terms[1], terms);
  };
  check_close(results(device()), results(host_backend()));
}

TEST_CASE("data that does not fit is streamed, and data that fits gives way to what is needed") {
  constexpr Index kMemory = 1 << 20;
  const Backend& small = device_with({.memory = kMemory, .tuning = kSmallTiles});
  const auto bytes_sent = [&](const Network& network, const Dataset& data) {
    const double expected =
        Network(host_backend(), data, mlp(data)).landscape->value(host_vector(network.point.download())).loss;
    return traffic_of(small, [&] { check_close({network.landscape->value(network.point).loss}, {expected}); })
        .bytes_from_host;
  };
  {
    const Dataset data = table(12'000, 6);
    const Network network(small, data, mlp(data));
    bytes_sent(network, data);
    CHECK(bytes_sent(network, data) >= 12'000 * 6 * 8);
  }
  const Dataset data = table(3000, 6);
  const Network network(small, data, mlp(data));
  bytes_sent(network, data);
  CHECK(bytes_sent(network, data) <= 64);
  small.allocate(kMemory / 8 * 9 / 10, kDouble);
  CHECK(bytes_sent(network, data) >= 3000 * 6 * 8);
  CHECK(bytes_sent(network, data) <= 64);
  CHECK_THAT(message_of([&] { small.allocate(kMemory, kDouble); }), Catch::Contains("has too little memory"));
}

TEST_CASE("data that is larger than the driver's largest block is streamed") {
  const Backend& backend = gpu::make_backend(std::make_unique<WithSmallBlocks>(), {.tuning = kSmallTiles});
  const Dataset data = table(WithSmallBlocks::kLargest / (6 * 8) + 1, 6);
  const Network network(backend, data, mlp(data)), on_cpu(host_backend(), data, mlp(data));
  check_close({network.landscape->value(network.point).loss}, {on_cpu.landscape->value(on_cpu.point).loss});
}

TEST_CASE("work that repeats follows its inputs, also after memory has moved, and keeps its counts") {
  const Backend& backend = device_with({.tuning = gpu::Tuning{kNever, 0, 3, 1 << 18}});
  const Dataset data = table(150, 6);
  const auto products = [&](const Backend& on, Traffic& each) {
    const Network network(on, data, mlp(data), {.memory = 1 << 20});
    Doubles all;
    for (const double step : {0.0, 0.1}) {
      const auto hessian =
          network.landscape->curvature(moved(network.point, step, network.direction), Matrix::hessian);
      for (std::uint64_t run = 0; run < 10; ++run) {
        if (run == 5) on.release_idle_memory();
        const Vector vector = network.point.space().random({run, "vector"}, Distribution::signs);
        const Traffic traffic = traffic_of(
            on, [&] { std::ranges::copy((*hessian * vector).to_doubles(), std::back_inserter(all)); });
        if (run == 1) each = traffic;
        if (run > 1)
          CHECK((traffic.launches == each.launches && traffic.library_products == each.library_products));
      }
    }
    return all;
  };
  Traffic on_device, on_cpu;
  check_close(products(backend, on_device), products(host_backend(), on_cpu));
  CHECK(on_device.library_products > 0);
}

TEST_CASE("the library multiplies matrices as they lie, in a batch of columns, and packed") {
  const Backend& backend = device_with({.tuning = gpu::Tuning{kNever, 0, 2, 1 << 26}});
  struct Case {
    std::string equation;
    Shape left, right;
    bool right_is_per_sample;
    Index samples;
  };
  for (const Case& c :
       {Case{"tk,nk->tn", {1, 9}, {11, 9}, false, 13}, Case{"tk,nk->tn", {3, 9}, {11, 9}, false, 8},
        Case{"tk,kn->tn", {7, 9}, {9, 11}, false, 3}, Case{"qhd,khd->hqk", {7, 2, 5}, {8, 2, 5}, true, 1},
        Case{"hqk,khd->qhd", {2, 7, 6}, {6, 2, 5}, true, 3}}) {
    CAPTURE(c.equation, c.samples);
    graph::Graph graph;
    const Tensor x = graph.sample_input(c.left), w = graph.shared_input(c.right),
                 y = graph.sample_input(c.right);
    const Tensor product = einsum(c.equation, x, c.right_is_per_sample ? y * w : w);
    const Tensor out = relu(product + 0.25), slope = graph::gradient(batch_sum(sum_all(tanh(out))), {w})[0];
    const auto results = [&](const Backend& on) {
      const Samples samples{{column_in_memory(normal_array({c.samples, x.size()}, 1)),
                             column_in_memory(normal_array({c.samples, y.size()}, 2))},
                            index_range(c.samples)};
      const Vector weights = on.upload(normal_array({2 * w.size()}, 3), kDouble);
      const Index each = c.samples * out.size() + w.size();
      Vector all = on.allocate(2 * each, kDouble);
      std::vector<Call> calls;
      for (const Index i : {0, 1}) {
        calls.push_back(
            {{weights.view().part(i * w.size(), w.size())},
             {all.edit().part(i * each + w.size(), each - w.size()), all.edit().part(i * each, w.size())}});
      }
      on.compile(graph, {{}, {w.id}, {x.id, y.id}, {out.id, slope.id}}, kDouble)
          ->start({}, samples)
          ->run(calls);
      return all.to_doubles();
    };
    CHECK(traffic_of(backend, [&] {
            check_close(results(backend), results(host_backend()));
          }).library_products >= 4);
  }
}

TEST_CASE("long sums are split among groups") {
  const Backend& backend = device_with({.tuning = gpu::Tuning{0, kNever, 1, 1 << 26}});
  constexpr Index kSamples = 70;
  graph::Graph graph;
  const Tensor x = graph.sample_input({1, 5, 18, 17}), w = graph.shared_input({6, 5, 3, 3});
  const Tensor y = layers::convolution(x, w, {.pad_before = {1, 1}, .pad_after = {1, 1}});
  const graph::Tensors outputs = {graph::gradient(batch_sum(sum_all(y * y)), {w})[0],
                                  batch_sum(sum(y, {0, 2, 3})), batch_sum(sum_all(y))};
  const auto results = [&](const Backend& on) {
    const Vector weights = on.upload(normal_array(w.shape(), 1), kDouble);
    Vector all = on.allocate(w.size() + 7, kDouble);
    const View out = all.edit();
    on.compile(graph, {{}, {w.id}, {x.id}, ids_of(outputs)}, kDouble)
        ->start({}, {{column_in_memory(normal_array({kSamples, x.size()}, 2))}, index_range(kSamples)})
        ->run({{weights.view()}, {out.part(0, w.size()), out.part(w.size(), 6), out.part(w.size() + 6, 1)}});
    return all.to_doubles();
  };
  check_close(results(backend), results(host_backend()));
}
