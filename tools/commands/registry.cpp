#include "tools/commands/command.hpp"
#include "tools/commands/series.hpp"

namespace lossland {

// Declares and calls the function NAME_command(), which the file of that name defines.
#define COMMAND(name)                \
  [] {                               \
    extern Command name##_command(); \
    return name##_command();         \
  }()

const std::vector<Command>& commands() {
  // clang-format off
  static const std::vector<Command> all = {
      COMMAND(analyze),
      COMMAND(info),
      with_series(COMMAND(evaluate)),
      COMMAND(train),
      COMMAND(slice),
      COMMAND(align),
      COMMAND(merge),
      COMMAND(connect),
      with_series(COMMAND(spectrum)),
      with_series(COMMAND(sharpness)),
      COMMAND(optimize),
      COMMAND(classify),
      COMMAND(llc),
      COMMAND(dimension),
      COMMAND(convert),
      COMMAND(plot),
  };
  // clang-format on
  return all;
}

}  // namespace lossland
