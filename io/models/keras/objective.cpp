// The loss and the regularisers that a file declares.
#include "io/models/keras/objective.hpp"

#include <set>

#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

using graph::Op;

constexpr const char* kWayOut =
    "give --loss cross-entropy, mse or binary-cross-entropy to study that loss instead";

// compile() takes one setting for all outputs, a list, or a dictionary by name.
const Json& for_output(const Json& setting, const std::string& name, Index place) {
  if (setting.kind == Json::array && place < std::ssize(setting.items)) return setting.items[place];
  if (setting.kind != Json::object || setting["class_name"]) return setting;
  return setting.items.size() == 1 && place == 0 && !setting[name] ? setting.items.front() : setting[name];
}

std::string name_of(const Json& loss) {
  if (loss.kind == Json::string) return loss.text;
  return loss["class_name"].text == "function" ? loss["config"].text : loss["class_name"].text;
}

std::optional<LossKind> kind_of(const std::string& name) {
  std::string plain = lowercase(name);
  std::erase(plain, '_');
  if (plain == "categoricalcrossentropy" || plain == "sparsecategoricalcrossentropy")
    return LossKind::cross_entropy;
  if (plain == "binarycrossentropy" || plain == "bce") return LossKind::binary_cross_entropy;
  if (plain == "meansquarederror" || plain == "mse") return LossKind::mse;
  return std::nullopt;
}

void require_default_options(const std::string& name, const Json& options) {
  static const std::set<std::string> kMeans = {"auto", "sum_over_batch_size", "mean",
                                               "mean_with_sample_weight"};
  const auto lacks = [&](std::string_view option) {
    refuse("its loss is {} with {}, which lossland lacks", name, option);
  };
  if (options["label_smoothing"].is_set()) lacks("label_smoothing");
  if (options["ignore_class"] && options["ignore_class"].value != -100)
    lacks("an ignore_class other than -100");
  if (options["axis"].integer_or(-1) != -1) lacks("another axis");
  if (!kMeans.contains(options["reduction"].text_or("auto")))
    lacks("the reduction " + options["reduction"].text);
}

// What computes x, behind any change of shape.
Tensor last_function(Tensor x) {
  while (x.node().op == Op::reshape || x.node().op == Op::view || x.node().op == Op::dropout)
    x = x.graph->tensor(x.node().operands.front());
  return x;
}

// Without from_logits, Keras takes the output for probabilities whatever made it.
void require_probabilities(Lowering& lowering, Tensor output, LossKind kind, const std::string& name) {
  const Op op = last_function(output).node().op;
  if (op != Op::sigmoid && op != Op::softmax)
    refuse("its loss, {} without from_logits, clips outputs that come from no softmax or sigmoid", name);
  if (kind == LossKind::binary_cross_entropy && op == Op::softmax)
    lowering.note("the loss is binary cross-entropy of each softmax probability, as the file declares");
  if (kind == LossKind::cross_entropy && op == Op::sigmoid)
    lowering.note(
        "the loss is cross-entropy of the sigmoid outputs divided by their sum, as the file declares");
}

LossKind declared_loss(Lowering& lowering, const Json& loss, Tensor output) {
  const std::string name = name_of(loss);
  const std::optional<LossKind> kind = kind_of(name);
  if (!kind) refuse("its loss is {}, which lossland lacks", name.empty() ? "a custom function" : name);
  require_default_options(name, loss["config"]);
  if (kind != LossKind::mse && !loss["config"]["from_logits"].is_set())
    require_probabilities(lowering, output, *kind, name);
  return *kind;
}

}  // namespace

std::string unknown_regulariser(const Json& regulariser) {
  static const std::set<std::string> kKnown = {"l1", "l2", "l1l2", "l1_l2"};
  const std::string name = name_of(regulariser);
  return !regulariser || kKnown.contains(lowercase(name)) ? "" : name.empty() ? "of a custom kind" : name;
}

Tensor penalty(const Json& regulariser, Tensor x) {
  Tensor total = scalar_like(x, 0);
  for (const char* term : {"l1", "l2"}) {
    // A bare name stands for Keras's default factor.
    const bool is_named = lowercase(regulariser.text).find(term) != std::string::npos;
    const double factor = regulariser["config"][term].number_or(is_named ? 0.01 : 0);
    if (factor != 0) total = total + factor * sum_all(term[1] == '1' ? graph::apply(Op::abs, {x}) : x * x);
  }
  return total;
}

std::optional<LossKind> read_loss(Lowering& lowering, const Json& training, Value output,
                                  const std::vector<std::string>& names, Index place, bool loss_is_given) {
  const Json& loss = for_output(training["loss"], names[place], place);
  if (names.size() > 1 || for_output(training["loss_weights"], names[place], place).number_or(1) != 1)
    lowering.note(fmt::format("the loss is that of the output '{}' alone, with weight 1", names[place]));
  if (loss_is_given) return std::nullopt;
  if (output.mask)
    refuse(
        "its output has a mask, so Keras leaves padded steps out of the loss. Set their targets to -100, and "
        "give --loss cross-entropy to confirm that");
  if (!loss) return std::nullopt;
  try {
    return declared_loss(lowering, loss, output.tensor);
  } catch (const InputError& error) {
    refuse("{}; {}", error.what(), kWayOut);
  }
}

}  // namespace lossland::io::keras
