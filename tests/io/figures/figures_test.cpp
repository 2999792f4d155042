#include <catch2/catch.hpp>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "io/figures/describe/describe.hpp"
#include "io/figures/describe/story.hpp"
#include "io/figures/geometry.hpp"
#include "io/figures/page/page_data.hpp"
#include "io/figures/style.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::figures {
namespace {

using Catch::Contains;

double bowl(double x, double y) { return 1 + x * x + 2 * y * y + x / 4; }

// A slice of 9 columns and 5 rows.
NamedReport slice_report(const std::string& name, double (*loss)(double, double) = bowl,
                         const Report& more = {}) {
  const Doubles x{-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1};
  const Doubles y{-1, -0.5, 0, 0.5, 1};
  Doubles values;
  for (const double b : y) {
    for (const double a : x) values.push_back(loss(a, b));
  }
  Report slice;
  slice.set("x", x).set("y", y).set("loss", Array({5, 9}, values)).set("directions", "random");
  slice.set("x_label", "a").set("y_label", "b").set("samples", 100).set("norm", "filter");
  slice.set("batch_norm", "stored").merge(more);
  return {name + ".h5", {{.command = "slice", .subject = name}, Report().set("slice", slice)}};
}

Figure slice_figure(double (*loss)(double, double)) { return describe({slice_report("m", loss)}).figures[0]; }

Scale colours_of(const Figure& figure) { return fit_frames(figure)[0].z.shown; }

TEST_CASE("numbers keep the digits that matter") {
  CHECK(number(1234.5) == "1230");
  CHECK(number(0.30000000000000004, 15) == "0.3");
  CHECK(number(-3.14159e-7) == "-3.14e-7");
  CHECK(number(9.999e5) == "1e6");
  CHECK(number(1.7e308, 1) == "2e308");
  CHECK(with_error(3.65017, 0.0213) == "3.65 ± 0.021");
  CHECK(with_error(1234.5, 120) == "1230 ± 120");
  CHECK(with_error(0, 0.5) == "0 ± 0.5");
  CHECK(with_error(2, NAN) == "2");
  CHECK(shortened("αβγδεζηθικ", 6) == "αβ…θικ");
}

TEST_CASE("one overflowing corner does not flatten the picture") {
  const double corner = GENERATE(1e3, 1e30, 1.7e308, INFINITY);
  Figure figure = slice_figure(bowl);
  Doubles& values = figure.panels[0].field->values;
  const Scale clean = colours_of(figure);
  values[0] = values[1] = values[9] = corner;
  const Scale scale = colours_of(figure);
  CHECK(!clean.cut);
  CHECK(scale.cut);
  CHECK(!scale.logarithmic);
  CHECK(scale.range.low == clean.range.low);
  CHECK(scale.range.high == clean.range.high);
  CHECK(scale.ticks.back().label == "≥4.25");
}

TEST_CASE("a wide range is logarithmic, and negative values offer no switch") {
  CHECK(colours_of(slice_figure([](double x, double y) { return 1e-3 + x * x + y * y; })).logarithmic);
  CHECK(!colours_of(slice_figure([](double, double) { return 1.0; })).logarithmic);
  CHECK(!fit_frames(slice_figure([](double x, double y) { return x * y; }))[0].z.other);
}

TEST_CASE("any values give a finite range with distinct ticks inside it") {
  Random random(1, "scales");
  for (int trial = 0; trial < 400; ++trial) {
    const double size = std::pow(10.0, 640 * random.uniform() - 325);
    const double spread = trial % 5 == 0 ? 0 : std::pow(10.0, 20 * random.uniform() - 17);
    Figure figure = slice_figure(bowl);
    Panel& panel = figure.panels[0];
    for (double& value : panel.field->values) {
      value = random.uniform() < 0.1 ? NAN : size * (1 + spread * (random.uniform() - 0.5 * (trial % 2)));
    }
    figure.panels.push_back({.y = loss_axis(), .series = {{.x = counting(45, 0), .y = panel.field->values}}});
    const std::vector<Frame> frames = fit_frames(figure);
    for (const FittedAxis& axis : {frames[0].z, frames[1].y}) {
      for (const Scale& scale : {axis.shown, axis.other.value_or(axis.shown)}) {
        CAPTURE(size, spread, scale.logarithmic);
        bool sound = std::isfinite(scale.position(scale.range.high)) && scale.range.low < scale.range.high &&
                     scale.ticks.size() >= 2 && scale.ticks.size() <= 9;
        for (std::size_t i = 0; i < scale.ticks.size(); ++i) {
          sound = sound && std::abs(scale.position(scale.ticks[i].value) - 0.5) < 0.52 &&
                  (i == 0 || scale.ticks[i].label != scale.ticks[i - 1].label);
        }
        REQUIRE(sound);
      }
    }
  }
}

TEST_CASE("a raster interpolates with x across and y up, and keeps gaps") {
  Field field{{0, 1, 3}, {0, 2}, {0, 1, 3, 20, 21, 23}};
  const Scale scale{.range = {0, 100}};
  const Doubles cells = raster(field, scale, 3, 2);
  CHECK_THAT(cells, Catch::Approx(Doubles{0.055, 0.065, 0.075, 0.155, 0.165, 0.175}));
  field.values[5] = NAN;
  const Doubles gapped = raster(field, scale, 3, 2);
  CHECK(std::isnan(gapped[5]));
  CHECK(all_finite(std::span(gapped).first(5)));
}

TEST_CASE("an unfinished slice shows its coarser grid") {
  Indices computed(45);
  for (const int row : {0, 2, 4}) {
    for (const int column : {0, 4, 8}) computed[row * 9 + column] = 1;
  }
  NamedReport named = slice_report("m", bowl, Report().set("computed", computed));
  named.report.run.finished = false;
  const Document document = describe({named});
  const Field& field = *document.figures[0].panels[0].field;
  CHECK(field.x == Doubles{-1, 0, 1});
  CHECK(field.values[5] == bowl(1, 0));
  CHECK_THAT(document.findings[0], Contains("unfinished"));
  CHECK(document.figures[0].notes[0] == "Unfinished: 9 of 45 points so far.");
  CHECK(describe({slice_report("m", bowl, Report().set("computed", Indices(45)))}).figures.empty());
}

TEST_CASE("a comparison shares its colours and states what differs") {
  const auto steep = [](double x, double y) { return 3 * bowl(x, y); };
  const Report other = Report().set("samples", 2000).set("norm", "layer").set("batch_norm", "batch");
  NamedReport a = slice_report("a");
  NamedReport b = slice_report("b", steep, other);
  a.report.content.set("model", Report().set("loss_function", "mse").set("parameters", 7));
  b.report.content.set("model", Report().set("loss_function", "cross-entropy").set("parameters", 1200));
  const Document document = describe({a, b});
  const Figure& figure = document.figures[0];
  for (const Frame& frame : fit_frames(figure)) CHECK(frame.z.shown.range.high == steep(1, 1));
  CHECK(figure.panels[1].title == "b");
  CHECK(figure.notes == std::vector<std::string>{"Not alike in samples: 100 (a), 2,000 (b).",
                                                 "Not alike in loss: mse (a), cross-entropy (b).",
                                                 "Not alike in BatchNorm mode: stored (a), batch (b).",
                                                 "Not alike in norm: filter (a), layer (b)."});
  CHECK(document.numbers.rows[0] == std::vector<std::string>{"parameters", "7", "1,200"});
  CHECK_THAT(gnuplot_script(document.figures, Picture::pdf), Contains("Not alike in norm"));
  CHECK(describe({slice_report("a"), slice_report("b", steep)}).figures[0].notes.empty());
}

TEST_CASE("a comparison of unlike reports claims nothing of both") {
  const NamedReport formula = slice_report("f", bowl, Report().set("directions", "axes").set("samples", 0));
  NamedReport part = slice_report(std::string(50, 'm'));
  part.file = "part.h5";
  part.report.run.settings.set("only", Report::Texts{"fc1.*", "b"});
  const Figure figure = describe({formula, part}).figures[0];
  CHECK(figure.caption.empty());
  CHECK(figure.notes ==
        std::vector<std::string>{"Not alike in directions: axes (f), random (part).",
                                 "Not alike in tensors varied: all parameters (f), fc1.* b (part)."});
}

TEST_CASE("findings say once which samples they used") {
  NamedReport named = slice_report("m", bowl, Report().set("rise", 0.1).set("width_y", 0.4));
  Report& content = named.report.content;
  content.set("model", Report().set("samples", 50).set("available_samples", 900));
  content.set("spectrum", Report().set("trace", 3.0).set("trace_error", 0.1));
  content.set("sharpness",
              Report().set("worst", 2.0).set("average", 1.0).set("rho", 0.1).set("adaptive", false));
  const std::vector<std::string> findings = describe({named}).findings;
  CHECK_THAT(findings.at(0), Contains("rises by less than 0.1 over a width of 0.4 along y."));
  CHECK_THAT(findings.at(1), Contains("trace") && !Contains("samples"));
  CHECK_THAT(findings.at(2), Contains("ball") && !Contains("samples"));
  CHECK_THAT(findings.at(3),
             Contains("100 of the 900 samples for the slice; 50 for the loss, spectrum, sharpness."));
}

TEST_CASE("a sheet leaves no hole that a later figure fills") {
  const auto width_and_height = [](std::initializer_list<std::size_t> panels) {
    std::vector<Figure> figures;
    for (const std::size_t count : panels) figures.push_back({.panels = std::vector<Panel>(count)});
    const std::string script = gnuplot_script(figures, Picture::svg);
    const std::size_t start = script.find(" size ") + 6;
    return script.substr(start, script.find(' ', start) - start);
  };
  CHECK(width_and_height({2, 2, 1, 1}) == "1080,604");
  CHECK(width_and_height({1, 1, 2}) == "720,604");
  CHECK(width_and_height({1, 1, 1}) == "1080,302");
}

TEST_CASE("arrays that do not fit together are refused") {
  const char* key = GENERATE("loss", "accuracy", "computed");
  CHECK_THROWS_WITH(describe({slice_report("m", bowl, Report().set(key, Doubles{1, 1}))}),
                    Contains("m.h5") && Contains("differ in length"));
}

TEST_CASE("the page's data holds every digit, and names stay text") {
  const std::string name = "</script><b>x\xff";
  const Document document = describe({slice_report(
      name, [](double x, double y) { return std::log(x) + y / 3; }, Report().set("x_label", name))});
  const std::string data = page_data(document.figures);
  CHECK_THAT(data, !Contains("<"));
  const nlohmann::json panel = nlohmann::json::parse(data)["figures"][0][0];
  CHECK(panel["x"]["label"] == "</script><b>x\uFFFD");
  CHECK(panel["field"]["values"][0] == "NaN");
  CHECK(panel["field"]["values"][4] == "-Infinity");
  CHECK(panel["field"]["values"][9 + 7] == std::log(0.75) - 0.5 / 3);
  CHECK(render_page(document).find("</script><b>") == std::string::npos);
}

TEST_CASE("CSV has a row per point, and names are not formulas") {
  const Figure figure{
      "f",
      "",
      "",
      {},
      {{.title = "a \"b\", c",
        .x = {"trace"},
        .y = {.categories = {"=1+1"}},
        .series = {{.mark = Mark::bars, .x = {-0.1}, .y = {0}, .low = {-1}, .high = {NAN}}}}}};
  CHECK(render_csv({&figure, 1}) ==
        "figure,panel,quantity,series,label,x,y,z,low,high\n"
        "\"f\",\"a \"\"b\"\", c\",\"trace\",\"\",\"'=1+1\",-0.1,0,,-1,nan\n");
  const Figure slice = slice_figure(bowl);
  CHECK_THAT(render_csv({&slice, 1}), Contains("\"loss\",\"\",,0.5,-1,3.375,,\n"));

  Figure progress{"p"};
  for (const char* quantity : {"loss", "norm"}) {
    progress.panels.push_back({.y = {quantity}, .series = {{.name = "gd", .x = {0}, .y = {1}}}});
  }
  CHECK_THAT(render_csv({&progress, 1}),
             Contains("\"loss\",\"gd\",,0,1") && Contains("\"norm\",\"gd\",,0,1"));
}

TEST_CASE("gnuplot draws names as text, and runs none of them") {
  const testing::Scratch scratch;
  const std::string touch = "touch " + scratch / "ran";
  const std::vector<std::string> names{"`" + touch + "`",
                                       "'; system('" + touch + "'); '",
                                       "\n!" + touch,
                                       "%s%n_^{@x} \\",
                                       "</text><b>&#x",
                                       "''",
                                       "\"; system(\"" + touch + "\"); \"",
                                       "a\xff"};
  Figure figure{"f", "", "", names, {{.y = {.categories = names}}}};
  for (const std::string& name : names) {
    figure.panels[0].series.push_back({.mark = Mark::bars, .name = name, .x = {1}, .y = {0}});
  }
  const std::string svg = render_picture({&figure, 1}, Picture::svg);
  CHECK(!std::filesystem::exists(scratch / "ran"));
  CHECK_THAT(svg, Contains(names[0]) && Contains(names[1]) && Contains(names[3]) &&
                      Contains("&lt;/text>&lt;b>&#x26;#x"));
  CHECK(svg.find('\xff') == std::string::npos);
}

TEST_CASE("the terminal's picture has the low point where it is") {
  const std::string text =
      render_text(slice_figure([](double x, double y) { return 9 + x - y; }), {80, false});
  CHECK_THAT(text, Contains(" 1 ┤  ") && Contains("@@   ") && Contains(" -1 ┤") && !Contains("\x1b"));
  CHECK_THAT(render_text(slice_figure(bowl), {}), Contains("\x1b[38;5;"));
}

}  // namespace
}  // namespace lossland::figures
