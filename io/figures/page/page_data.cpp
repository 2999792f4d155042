#include "io/figures/page/page_data.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/figures/animation.hpp"
#include "io/figures/geometry.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

using Json = nlohmann::json;

constexpr std::array kMarks{"line", "points",          "joinedPoints",  "band",
                            "bars", "horizontalRules", "verticalRules", "verticalBand"};
constexpr std::array kViews{"flat", "surface", "sphere"};

// JSON has no numbers for these, but JavaScript's Number() reads the words.
Json numbers(ConstSpan values) {
  Json list = Json::array();
  for (const double value : values) {
    list.push_back(std::isfinite(value) ? Json(value)
                                        : Json(std::isnan(value) ? "NaN"
                                               : value > 0       ? "Infinity"
                                                                 : "-Infinity"));
  }
  return list;
}

Json to_json(const Scale& scale) {
  Json json;
  json["low"] = scale.range.low;
  json["high"] = scale.range.high;
  json["log"] = scale.logarithmic;
  json["linearWithin"] = scale.linear_within;
  json["ticks"] = json["labels"] = Json::array();
  for (const Tick& tick : scale.ticks) {
    json["ticks"].push_back(tick.value);
    json["labels"].push_back(tick.label);
  }
  return json;
}

Json to_json(const Axis& axis, const FittedAxis& fitted) {
  Json json;
  json["label"] = axis.label;
  json["whole"] = axis.whole;
  json["categories"] = axis.categories;
  json["scales"].push_back(to_json(fitted.shown));
  if (fitted.other) json["scales"].push_back(to_json(*fitted.other));
  return json;
}

Json to_json(const Series& series) {
  Json json;
  json["mark"] = kMarks[static_cast<std::size_t>(series.mark)];
  json["name"] = series.name;
  json["colour"] = hex(series_colour(series.colour));
  json["run"] = series.run;
  json["dashes"] = dashes_of(series);
  json["shape"] = shape_of(series);
  json["time"] = numbers(series.time);
  json["x"] = numbers(series.x);
  json["y"] = numbers(series.y);
  json["low"] = numbers(series.low);
  json["high"] = numbers(series.high);
  return json;
}

// Where a series lies in space, for each of the colour scales.
Json paths_in_space(const Panel& panel, const Series& series, const FittedAxis& z) {
  Json paths;
  for (const Scale& scale : {z.shown, z.other.value_or(z.shown)}) {
    Json& path = paths.emplace_back(Json::array());
    for (const Point& point : series_points(panel, series, scale)) path.push_back(numbers(point));
  }
  return paths;
}

Json to_json(const Panel& panel, const Frame& frame) {
  Json json;
  json["view"] = kViews[static_cast<std::size_t>(panel.view)];
  json["x"] = to_json(panel.x, frame.x);
  json["y"] = to_json(panel.y, frame.y);
  json["z"] = to_json(panel.z, frame.z);
  if (panel.field) {
    Json& field = json["field"];
    field["x"] = numbers(panel.field->x);
    field["y"] = numbers(panel.field->y);
    field["values"] = numbers(panel.field->values);
    field["overlay"] = numbers(panel.overlay);
    field["overlayName"] = panel.overlay_name;
  }
  if (panel.view == View::sphere) json["eye"] = numbers(sphere_viewpoint(panel));
  json["series"] = Json::array();
  for (const Series& series : panel.series) {
    Json& entry = json["series"].emplace_back(to_json(series));
    if (panel.view != View::flat) entry["paths"] = paths_in_space(panel, series, frame.z);
  }
  return json;
}

}  // namespace

std::string page_data(std::span<const Figure> figures) {
  Json json;
  const Look look = figures.empty() ? Look() : figures[0].look;
  for (int i = 0; i < kBands; ++i) json["colours"].push_back(hex(field_colour(i / (kBands - 1.0), look)));
  json["fontScale"] = look.font_size / 10;
  json["figures"] = Json::array();
  for (const Figure& figure : figures) {
    const std::vector<Frame> frames = fit_frames(figure);
    json["moments"].push_back(moments_of(figure));
    Json& panels = json["figures"].emplace_back(Json::array());
    for (std::size_t i = 0; i < frames.size(); ++i) panels.push_back(to_json(figure.panels[i], frames[i]));
  }
  return replaced(json.dump(-1, ' ', false, Json::error_handler_t::replace), "<", "\\u003c");
}

}  // namespace lossland::figures
