#include "tools/commands/command.hpp"
#include "tools/commands/series.hpp"

namespace lossland {

// Each is defined in the file of its name.
Command analyze_command();
Command info_command();
Command evaluate_command();
Command train_command();
Command slice_command();
Command spectrum_command();
Command sharpness_command();
Command optimize_command();
Command classify_command();
Command dimension_command();
Command convert_command();
Command plot_command();

const std::vector<Command>& commands() {
  // clang-format off
  static const std::vector<Command> all = {
      analyze_command(),
      info_command(),
      with_series(evaluate_command()),
      train_command(),
      slice_command(),
      with_series(spectrum_command()),
      with_series(sharpness_command()),
      optimize_command(),
      classify_command(),
      dimension_command(),
      convert_command(),
      plot_command(),
  };
  // clang-format on
  return all;
}

}  // namespace lossland
