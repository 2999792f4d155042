#include "landscapes/functions/function_landscape.hpp"

#include "landscapes/core/error.hpp"
#include "landscapes/graph/derivatives.hpp"
#include "landscapes/graph/ops.hpp"

namespace lossland {
namespace {

using graph::Tensor;

class FunctionLandscape : public Landscape {
 public:
  FunctionLandscape(const Function& function, Precision precision, const Backend& backend)
      : function_(function), precision_(precision), backend_(backend) {
    graph::Graph graph = *function.graph;
    const Tensor x = graph.tensor(function.variables), y = reshape(graph.tensor(function.value), {});
    const Tensor direction = graph.shared_input(x.shape());
    layout_ = Layout({{"x", x.shape()}});
    const auto at_points = [&](const graph::Tensors& outputs) {
      const ProgramPtr program =
          backend.compile(graph, {.varying = {x.id}, .outputs = ids_of(outputs)}, precision);
      call_bytes_ = std::max(call_bytes_, program->footprint(0).running);
      return program->start({});
    };
    const auto on_directions = [&](const graph::Tensors& product) {
      return backend.compile(graph, {.fixed = {x.id}, .varying = {direction.id}, .outputs = ids_of(product)},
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

  const Backend& backend() const override { return backend_; }

  Value value(const Vector& point) const override { return run(*value_, point, {}); }

  Value gradient(const Vector& point, Vector& gradient) const override {
    gradient = space().allocate();
    return run(*gradient_, point, {gradient.edit()});
  }

  std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix matrix) const override {
    if (matrix == Matrix::hessian || (matrix == Matrix::gauss_newton && metric_)) {
      const std::shared_ptr<const Session> session =
          (matrix == Matrix::hessian ? hessian_ : metric_)->start({point});
      return make_operator(space(), [session, space = space()](const Vector& vector) {
        Vector product = space.allocate();
        session->run({{vector.view()}, {product.edit()}});
        return product;
      });
    }
    refuse(
        "a formula has no samples, so it has no Fisher or Gauss-Newton matrix. Use its Hessian, or give "
        "--coordinates, whose metric J'J then stands for the Gauss-Newton matrix");
  }

  LandscapePtr in_precision(Precision precision) const override {
    return precision == precision_ ? shared_from_this()
                                   : make_function_landscape(function_, precision, backend_);
  }

  Footprint footprint(const Work& work) const override {
    if (work.kind == Work::Kind::plane) return Landscape::footprint(work);
    // In float32, a point or a vector may have to be converted.
    const double converted = precision_ == Precision::float32 ? space().bytes() : 0;
    if (work.kind != Work::Kind::curvature) return {0, call_bytes_ + converted};
    const Footprint session =
        (work.matrix == Matrix::gauss_newton && metric_ ? metric_ : hessian_)->footprint(0);
    return {session.held + converted, session.running + converted};
  }

 private:
  Value run(const Session& session, const Vector& point, std::vector<View> outputs) const {
    Vector result = backend_.allocate(1, precision_);
    outputs.insert(outputs.begin(), result.edit());
    session.run({{point.view()}, std::move(outputs)});
    const double loss = result.download()[0];
    return {.loss = loss, .data_loss = loss};
  }

  Function function_;
  Precision precision_;
  const Backend& backend_;
  Layout layout_;
  std::unique_ptr<Session> value_, gradient_;
  ProgramPtr hessian_, metric_;
  double call_bytes_ = 0;
};

}  // namespace

LandscapePtr make_function_landscape(const Function& function, Precision precision, const Backend& backend) {
  return std::make_shared<FunctionLandscape>(function, precision, backend);
}

}  // namespace lossland
