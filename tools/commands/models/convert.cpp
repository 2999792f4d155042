#include "landscapes/core/error.hpp"
#include "tools/commands/command.hpp"

namespace lossland {

Command convert_command() {
  return {.name = "convert",
          .purpose = "write any model as a lossland HDF5 model",
          .description =
              "Writes one file with the graph, the tensors by name, the loss and the preprocessing.\n\n"
              "  lossland convert model.onnx --weights step9.safetensors --mean 0.5 -o model.h5",
          .takes = Takes::model,
          .writes = Writes::model,
          .run =
              [](const Context& context) {
                Outcome outcome{.model = context.problem().model()};
                outcome.report.set("parameters", context.problem().layout().size());
                return outcome;
              },
          .prepare =
              [](Settings& settings) {
                if (settings.has("function")) refuse("convert takes a model, not --function");
                for (const char* name : {"only", "weight-decay"}) {
                  if (settings.given(name))
                    refuse("a model file does not keep --{}. Give it to later commands", name);
                }
              }};
}

}  // namespace lossland
