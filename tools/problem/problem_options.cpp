#include "io/memory.hpp"
#include "io/models/model_file.hpp"
#include "landscapes/networks/model/architectures.hpp"
#include "tools/problem/problem.hpp"
#include "tools/run/resources.hpp"

namespace lossland {

Index default_memory() { return memory_allowed() / 2; }

Index memory_limit(const Settings& settings) {
  return settings.has("memory") ? settings.integer("memory") : default_memory();
}

const Options& problem_options() {
  using enum OptionType;
  static const Options options = {
      {.name = "model",
       .type = input,
       .help =
           "an ONNX, Keras or lossland file, a transformers model's name or folder, or an architecture: " +
           std::string(kArchitectureNames),
       .placeholder = "MODEL"},
      {.name = "name", .help = "what titles, axes and legends call the model", .placeholder = "TEXT"},
      {.name = "weights",
       .type = input,
       .help = "replaces the model's tensors by name (HDF5, safetensors, a save_pretrained folder, npz or "
               "another model)"},
      {.name = "output",
       .help = "which of several outputs of the model to use; by default the first",
       .placeholder = "NAME"},
      {.name = "normalization",
       .help = "of an architecture: " + std::string(kNormalizationNames),
       .placeholder = "KIND"},
      {.name = "activation",
       .help = "of an architecture: " + std::string(kActivationNames),
       .placeholder = "KIND"},
      {.name = "data",
       .type = input,
       .help = "an HDF5, npz or CSV file, a folder of IDX files, CIFAR batches or images, fashion-mnist or "
               "spirals",
       .placeholder = "DATA"},
      {.name = "split", .fallback = "train", .help = "the part of the data to use", .placeholder = "NAME"},
      {.name = "test-data",
       .type = input,
       .help = "held-out data; its test split if it has one",
       .placeholder = "DATA"},
      {.name = "target",
       .help = "the column or array to predict, or `inputs` for an autoencoder",
       .placeholder = "NAME"},
      {.name = "missing",
       .help = "for a table's empty cells: drop their rows, or fill in the column's mean; by default as in "
               "training, else refuse",
       .choices = kMissingNames},
      {.name = "skip-column",
       .type = texts,
       .help = "a table's column to leave out; repeatable",
       .placeholder = "NAME"},
      {.name = "text-column",
       .type = texts,
       .help = "a table's column that holds categories, though it looks like numbers; repeatable",
       .placeholder = "NAME"},
      {.name = "resize",
       .type = integers,
       .help = "stretch a folder's images to this size",
       .placeholder = "H[,W]",
       .least = 1,
       .most = 8192},
      {.name = "context",
       .type = integer,
       .help = "for a pretrained model, the tokens in each row of a text (default 128)",
       .least = 2},
      {.name = "tokenizer",
       .help = "for a pretrained model, where its tokeniser or image processor is, if not with the model",
       .placeholder = "NAME|DIR"},
      {.name = "samples",
       .type = integer,
       .help = "use a seeded subset of this size; by default all",
       .least = 1},
      {.name = "scale",
       .type = number,
       .help = "multiplies the inputs; by default the model's, else 1/255 for uint8, 1/65535 for 16-bit "
               "images and 1 otherwise"},
      {.name = "mean",
       .type = numbers,
       .help = "subtracted after scaling: one number, or one per channel or column"},
      {.name = "std", .type = numbers, .help = "divides after that", .positive = true},
      {.name = "loss",
       .help = "by default the model's, else cross-entropy for classes, else mse",
       .choices = kLossNames},
      {.name = "weight-decay",
       .type = number,
       .fallback = "0",
       .help = "adds L/2 |w|^2 to the loss",
       .placeholder = "L",
       .least = 0},
      {.name = "batch-norm",
       .fallback = "stored",
       .help = "use the model's statistics, re-estimate them at each point, or differentiate through those "
               "of fixed batches",
       .choices = {"stored", "recompute", "batch"}},
      {.name = "batch-norm-size",
       .type = integer,
       .fallback = "128",
       .help = "samples in each of those batches",
       .least = 2},
      {.name = "fit-batch-size",
       .type = integer,
       .help = "the batch size in training, for a Keras version that sums activity regularisers over a batch",
       .least = 1},
      {.name = "only",
       .type = texts,
       .help = "vary only the tensors whose whole name matches; repeatable",
       .placeholder = "GLOB"},
      {.name = "freeze",
       .type = texts,
       .help = "treat a model file's tensors that match as constants; repeatable",
       .placeholder = "GLOB"},
      {.name = "unfreeze",
       .type = texts,
       .help = "treat those that match as parameters, whatever the file or --freeze says; repeatable",
       .placeholder = "GLOB"},
      {.name = "side-file",
       .type = texts,
       .help = "a further file or folder that the model, weights or data may read parts from; repeatable",
       .placeholder = "PATH"},
      {.name = "function",
       .help = "in place of model and data: a formula in x1, x2, ..., or rosenbrock[:N], himmelblau, beale, "
               "monkey-saddle, pairs:N or group-sums",
       .placeholder = "FORMULA"},
      {.name = "at",
       .type = numbers,
       .help = "the formula's point; one value fills all variables; by default 0"},
      {.name = "coordinates",
       .help = "formulas c(x), whose J'J is the metric of natural gradients",
       .placeholder = "C1,C2,..."},
      {.name = "manifold",
       .help = "confines the point to sphere, stiefel:NxP or grassmann:NxP",
       .placeholder = "NAME"},
      {.name = "precision",
       .help = "by default float32 for networks and float64 for formulas",
       .choices = {"float32", "float64"}},
      {.name = "seed", .type = integer, .fallback = "0", .help = "of everything that is random", .least = 0},
      {.name = "memory",
       .type = bytes,
       .help = "the peak to stay within; by default half of what the machine or its cgroup allows",
       .least = 1 << 20,
       .changes_result = false},
  };
  return options;
}

}  // namespace lossland
