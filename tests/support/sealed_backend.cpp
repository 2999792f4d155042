#include "tests/support/sealed_backend.hpp"

#include <bit>
#include <cstdint>
#include <limits>
#include <stdexcept>

namespace lossland::testing {
namespace {

// Each number is kept as the bits of a double, mixed with this.
constexpr std::uint64_t kKey = 0x9E3779B97F4A7C15;

struct SealedStorage : Storage {
  // Fresh entries are NaN, so that reading one shows.
  SealedStorage(Index size, Precision type)
      : Storage(sealed_backend(), type),
        words(size, std::bit_cast<std::uint64_t>(std::numeric_limits<double>::quiet_NaN()) ^ kKey) {}

  std::vector<std::uint64_t> words;
};

std::span<std::uint64_t> words_of(View view) {
  if (view.size == 0) return {};
  auto* const storage = dynamic_cast<SealedStorage*>(view.storage);
  if (storage == nullptr) throw std::logic_error("a vector is not on the sealed backend");
  if (view.offset < 0 || view.offset + view.size > std::ssize(storage->words))
    throw std::logic_error("a range leaves its vector");
  return std::span(storage->words).subspan(view.offset, view.size);
}

Precision precision_of(View view) { return view.storage ? view.storage->precision : Precision::float64; }

void seal(View to, const Numbers& from) {
  const std::span<std::uint64_t> words = words_of(to);
  const bool narrow = precision_of(to) == Precision::float32;
  const auto store = [&](auto values) {
    if (values.size() != words.size()) throw std::logic_error("the numbers do not fit the range");
    for (std::size_t i = 0; i < words.size(); ++i) {
      const double value = narrow ? static_cast<float>(values[i]) : static_cast<double>(values[i]);
      words[i] = std::bit_cast<std::uint64_t>(value) ^ kKey;
    }
  };
  std::visit(store, from);
}

// A copy on the CPU, in the same precision.
Vector unsealed(View view) {
  const std::span<const std::uint64_t> words = words_of(view);
  Doubles values(words.size());
  for (std::size_t i = 0; i < words.size(); ++i) values[i] = std::bit_cast<double>(words[i] ^ kKey);
  return Space{&host_backend(), view.size, precision_of(view)}.upload(values);
}

std::vector<Vector> unsealed(std::span<const View> views) {
  std::vector<Vector> copies;
  for (const View& view : views) copies.push_back(unsealed(view));
  return copies;
}

// Vectors on the CPU that take the place of outputs.
class Results {
 public:
  explicit Results(std::span<const View> outputs) : outputs_(outputs) {
    for (const View& output : outputs)
      on_host_.push_back(host_backend().allocate(output.size, precision_of(output)));
  }

  std::vector<View> views() const { return views_of(on_host_); }
  void deliver() const {
    for (std::size_t i = 0; i < outputs_.size(); ++i) seal(outputs_[i], on_host_[i].download().numbers());
  }

 private:
  std::span<const View> outputs_;
  std::vector<Vector> on_host_;
};

class SealedSession : public Session {
 public:
  explicit SealedSession(std::unique_ptr<Session> on_host) : on_host_(std::move(on_host)) {}

  void run(std::span<const Call> calls) const override {
    for (const Call& call : calls) {
      const std::vector<Vector> inputs = unsealed(call.inputs);
      const Results results(call.outputs);
      on_host_->run({views_of(inputs), results.views()});
      results.deliver();
    }
  }

 private:
  std::unique_ptr<Session> on_host_;
};

class SealedProgram : public Program {
 public:
  explicit SealedProgram(ProgramPtr on_host) : on_host_(std::move(on_host)) {}

  std::unique_ptr<Session> start(std::vector<Vector> fixed, Samples samples, Index memory) const override {
    return std::make_unique<SealedSession>(
        on_host_->start(unsealed(views_of(fixed)), std::move(samples), memory));
  }
  Footprint footprint(Index samples) const override { return on_host_->footprint(samples); }

 private:
  ProgramPtr on_host_;
};

class Sealed final : public SealedBackend {
 public:
  std::string name() const override { return "sealed"; }

  Vector allocate(Index size, Precision precision) const override {
    return {std::make_shared<SealedStorage>(size, precision), size};
  }

  void write(View to, const Numbers& from) const override { seal(to, from); }

  Array download(const Vector& vector) const override {
    Index longest = longest_download_;
    while (longest < vector.size() && !longest_download_.compare_exchange_weak(longest, vector.size())) {
    }
    return unsealed(vector.view()).download();
  }

  void combine(std::span<const View> outs, ConstSpan factors, std::span<const View> terms) const override {
    const Results results(outs);
    host_backend().combine(results.views(), factors, views_of(unsealed(terms)));
    results.deliver();
  }

  Doubles dots(View x, std::span<const View> others) const override {
    return host_backend().dots(unsealed(x).view(), views_of(unsealed(others)));
  }

  double largest(View x) const override { return host_backend().largest(unsealed(x).view()); }

  std::vector<RowSum> row_sums(const Vector& rows, ConstSpan weights, double total_weight) const override {
    return host_backend().row_sums(unsealed(rows.view()), weights, total_weight);
  }

  ProgramPtr compile(const graph::Graph& graph, const Signature& signature,
                     Precision precision) const override {
    return std::make_shared<SealedProgram>(host_backend().compile(graph, signature, precision));
  }

  Index entrywise_piece() const override { return 1 << 14; }
};

}  // namespace

const SealedBackend& sealed_backend() {
  static const SealedBackend& instance = *new Sealed;
  return instance;
}

}  // namespace lossland::testing
