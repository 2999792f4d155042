#include "landscapes/functions/function_landscape.hpp"

#include "landscapes/backends/cpu/program.hpp"
#include "landscapes/backends/cpu/session_sizes.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"

namespace lossland {
namespace {

using graph::Tensor;

Value value_of(double loss) { return {.loss = loss, .data_loss = loss}; }

class FunctionOperator : public SymmetricOperator {
 public:
  FunctionOperator(const cpu::ProgramPtr& program, ConstSpan point)
      : size_(std::ssize(point)),
        session_(start_session(program, {Array({size_}, Vector(point.begin(), point.end()))})) {}

  Index size() const override { return size_; }

  void multiply(ConstSpan vectors, Span products) const override {
    for (Index at = 0; at < std::ssize(vectors); at += size_) {
      session_->run({{vectors.subspan(at, size_)}, {products.subspan(at, size_)}});
    }
  }

 private:
  Index size_;
  std::unique_ptr<cpu::Session> session_;
};

class FunctionLandscape : public Landscape, public Accountable {
 public:
  FunctionLandscape(const Function& function, Precision precision)
      : function_(function), precision_(precision) {
    graph::Graph graph = *function.graph;
    const Tensor x = graph.tensor(function.variables), y = reshape(graph.tensor(function.value), {});
    const Tensor direction = graph.shared_input(x.shape());
    layout_ = Layout({{"x", x.shape()}});
    const auto at_points = [&](const graph::Tensors& outputs) {
      const cpu::ProgramPtr program =
          cpu::compile(graph, {.varying = {x.id}, .outputs = ids_of(outputs)}, precision);
      call_bytes_ = std::max(call_bytes_, cpu::SessionSizes(*program, 0).least().running);
      return start_session(program, {});
    };
    const auto on_directions = [&](const graph::Tensors& product) {
      return cpu::compile(graph, {.fixed = {x.id}, .varying = {direction.id}, .outputs = ids_of(product)},
                          precision);
    };
    value_ = at_points({y});
    gradient_ = at_points({y, graph::gradient(y, {x})[0]});
    hessian_ = on_directions(hessian_product(y, {x}, {direction}));
    if (function.coordinates < 0) return;
    const graph::Tensors coordinates = {graph.tensor(function.coordinates)};
    metric_ = on_directions(vjp(coordinates, jvp(coordinates, {x}, {direction}), {x}));
  }

  const Layout& layout() const override { return layout_; }
  Precision precision() const override { return precision_; }

  Value value(ConstSpan point) const override {
    double loss = 0;
    value_->run({{point}, {Span(&loss, 1)}});
    return value_of(loss);
  }

  Value gradient(ConstSpan point, Span gradient) const override {
    double loss = 0;
    gradient_->run({{point}, {Span(&loss, 1), gradient}});
    return value_of(loss);
  }

  std::unique_ptr<SymmetricOperator> curvature(ConstSpan point, Matrix matrix) const override {
    if (matrix == Matrix::hessian) return std::make_unique<FunctionOperator>(hessian_, point);
    if (matrix == Matrix::gauss_newton && metric_) return std::make_unique<FunctionOperator>(metric_, point);
    refuse(
        "a formula has no samples, so it has no Fisher or Gauss-Newton matrix. Use its Hessian, or give "
        "--coordinates, whose metric J'J then stands for the Gauss-Newton matrix");
  }

  LandscapePtr in_precision(Precision precision) const override {
    return precision == precision_ ? shared_from_this() : make_function_landscape(function_, precision);
  }

  Footprint footprint(const Work& work) const override {
    if (work.kind == Work::Kind::plane) return pointwise_plane_footprint(*this, work.count);
    // The point, and in float32 what it or a vector is converted to.
    const Index point = size() * Index{sizeof(double)},
                converted = precision_ == Precision::float32 ? point / 2 : 0;
    if (work.kind != Work::Kind::curvature) return {0, call_bytes_ + converted};
    const bool on_metric = work.matrix == Matrix::gauss_newton && metric_;
    const Footprint session = cpu::SessionSizes(*(on_metric ? metric_ : hessian_), 0).least();
    return {session.held + point + converted, session.running + converted};
  }

 private:
  Function function_;
  Precision precision_;
  Layout layout_;
  std::unique_ptr<cpu::Session> value_, gradient_;
  cpu::ProgramPtr hessian_, metric_;
  Index call_bytes_ = 0;
};

}  // namespace

LandscapePtr make_function_landscape(const Function& function, Precision precision) {
  return std::make_shared<FunctionLandscape>(function, precision);
}

}  // namespace lossland
