#include "tools/cli/arguments.hpp"

#include <catch2/catch.hpp>

#include "tests/tools/run.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

using Catch::Contains;
using Texts = std::vector<std::string>;

Settings parse(const std::string& line) {
  const Command command{.name = "slice",
                        .options = {{.name = "x"},
                                    {.name = "budget", .type = OptionType::duration, .fallback = "2m"},
                                    {.name = "to", .type = OptionType::inputs}}};
  return parse_arguments(command, split(line, ' '));
}

TEST_CASE("values may start with a dash, and have units") {
  CHECK(parse("--x=-1:1:51").text("x") == "-1:1:51");
  CHECK(parse("--x -1:1:51 m.h5").text("x") == "-1:1:51");
  CHECK(parse("--function -x1^2 --at -1,+2e-3").numbers("at") == Doubles{-1, 2e-3});
  CHECK(parse("--scale 1/255").number("scale") == 1.0 / 255);
  CHECK(parse("--samples 5 --samples 1e4").integer("samples") == 10000);
  CHECK(parse("--seed 9007199254740993").integer("seed") == 9007199254740993);
  CHECK(parse("--memory 1.5GiB").integer("memory") == Index{3} << 29);
  CHECK(parse("--json m.h5").number("budget") == 120);
  CHECK(parse("--json m.h5").text("model") == "m.h5");
  CHECK(parse("m --to a b --to c -o r.h5").texts("to") == Texts{"a", "b", "c"});
}

TEST_CASE("a mistaken option is named, with the way out") {
  const auto [line, message] = GENERATE(table<std::string, std::string>({
      {"--sampels=3", "no option --sampels. Did you mean --samples?"},
      {"--weight_decay 1", "Did you mean --weight-decay?"},
      {"--loss crossentropy", "Did you mean cross-entropy?"},
      {"--samples 2.5", "--samples takes a whole number, not '2.5'"},
      {"--samples 0", "at least 1"},
      {"--mean 1,nan", "finite number, not 'nan'"},
      {"--std 1,0", "above 0"},
      {"--memory lots", "such as 512M"},
      {"--budget -1s", "such as 20s"},
      {"--data --json", "--data"},
      {"--data --jsn", "--data needs a value"},
      {"--x=", "--x"},
      {"a.h5 b.h5", "'b.h5' follows 'a.h5'"},
  }));
  CHECK_THROWS_WITH(parse(line), Contains(message));
  CHECK_THAT(testing::run({"evalute"}).err, Contains("Did you mean evaluate?"));
}

TEST_CASE("flags override a config file's section, which overrides its top") {
  const testing::Scratch scratch;
  const std::string config = "--config " + scratch / "c.ini";
  write_file(scratch / "c.ini",
             "\xef\xbb\xbfseed = 3 # why\r\ndata = \"a b.h5\"\r\njson = true\nonly = a\nonly = b\nx = 1\n"
             "[slice]\nx = -1:1:5\n[evaluate]\nsamples = 7\n");
  const Settings settings = parse(config + " --seed 4");
  CHECK((settings.integer("seed") == 4 && settings.flag("json") && !settings.has("samples")));
  CHECK(settings.text("data") == "a b.h5");
  CHECK(settings.text("x") == "-1:1:5");
  CHECK(settings.texts("only") == Texts{"a", "b"});
  for (const char* text : {"sed = 1\n", "seed = x\n", "seed: 1\n", "[slise]\nx = 1\n"}) {
    write_file(scratch / "c.ini", text);
    CHECK_THROWS_WITH(parse(config), Contains("c.ini: "));
  }
}

TEST_CASE("the stored command line is safe to paste") {
  const Command& command = command_named("evaluate");
  const Settings settings =
      parse_arguments(command, {"--only", "*", "it's $x.h5", "--mean", "-1", "--threads", "2"});
  CHECK(command_line_of(command, settings) == R"(lossland evaluate 'it'\''s $x.h5' --mean=-1 --only '*')");
}

TEST_CASE("every option has help and a valid default") {
  for (const Command& command : commands()) {
    const std::string help = testing::run({command.name, "--help"}).out;
    Settings settings(all_options(command));
    for (const Option& option : settings.options()) {
      CAPTURE(command.name, option.name);
      CHECK(!option.help.empty());
      if (!option.fallback.empty()) CHECK_NOTHROW(settings.set(option.name, option.fallback));
      if (!is_positional(option) && option.name != "manifold") CHECK_THAT(help, Contains("--" + option.name));
    }
  }
}

TEST_CASE("numbers are formatted for people") {
  CHECK(format_count(-123456) == "-123,456");
  CHECK(format_duration(59.7) == "1 min");
  CHECK(format_duration(7530) == "2 h 6 min");
  CHECK(format_bytes(3 << 19) == "1.5 MiB");
  CHECK(format_table({{"é", "b"}, {"abc", ""}}) == "  é    b\n  abc\n");
}

}  // namespace
}  // namespace lossland
