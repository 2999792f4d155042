#include "io/figures/style.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cmath>
#include <cstdlib>

namespace lossland::figures {
namespace {

// Nine evenly spaced colours of each map. The first five are perceptually uniform.
constexpr std::pair<std::string_view, std::array<int, 9>> kColourMaps[] = {
    {"viridis", {0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c, 0x28ae80, 0x5ec962, 0xaddc30, 0xfde725}},
    {"plasma", {0x0d0887, 0x4c02a1, 0x7e03a8, 0xaa2395, 0xcc4778, 0xe66c5c, 0xf89540, 0xfdc527, 0xf0f921}},
    {"inferno", {0x000004, 0x210c4a, 0x57106e, 0x8a226a, 0xbc3754, 0xe45a31, 0xf98e09, 0xf9cb35, 0xfcffa4}},
    {"magma", {0x000004, 0x1d1147, 0x51127c, 0x832681, 0xb73779, 0xe75263, 0xfc8961, 0xfec488, 0xfcfdbf}},
    {"cividis", {0x00224e, 0x1a386f, 0x434e6c, 0x61656f, 0x7d7c78, 0x9b9476, 0xbcae6c, 0xdec958, 0xfee838}},
    {"coolwarm", {0x3b4cc0, 0x6282ea, 0x8db0fe, 0xb9d0f9, 0xdddcdc, 0xf5c4ac, 0xf4987a, 0xdd5f4b, 0xb40426}},
    {"RdBu", {0x67001f, 0xbb2a34, 0xe58368, 0xfbceb7, 0xf6f7f7, 0xc0dceb, 0x68abd0, 0x2870b1, 0x053061}},
    {"Blues", {0xf7fbff, 0xdeebf7, 0xc6dbef, 0x9dcae1, 0x6aaed6, 0x4191c6, 0x2070b4, 0x08509b, 0x08306b}},
    {"gray", {0x000000, 0x202020, 0x404040, 0x606060, 0x808080, 0xa0a0a0, 0xc0c0c0, 0xe0e0e0, 0xffffff}},
};
// Okabe and Ito's colours for colour-blind readers come first. All show on white and on near-black.
constexpr std::array kPalette{0x1f83c4, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9,
                              0x9467bd, 0xe0245e, 0x9c6b4e, 0xa6a61c, 0x17becf, 0xf28cb1};
constexpr int kGrey = 0x7d8590;

Colour unpacked(int rgb) { return {rgb >> 16, (rgb >> 8) & 255, rgb & 255}; }

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

// The byte at which the given character starts.
std::size_t offset_of(std::string_view text, std::size_t character) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (starts_character(text[i]) && character-- == 0) return i;
  }
  return text.size();
}

}  // namespace

std::vector<std::string> colour_map_names() {
  std::vector<std::string> names;
  for (const auto& [name, stops] : kColourMaps) names.emplace_back(name);
  return names;
}

Colour field_colour(double position, const Look& look) {
  const auto& [name, stops] =
      *std::find_if(std::begin(kColourMaps), std::end(kColourMaps) - 1,
                    [&](const auto& map) { return look.colour_map.starts_with(map.first); });
  const double place = (look.colour_map.ends_with("_r") ? 1 - position : position) * (stops.size() - 1);
  const auto below = std::min(static_cast<std::size_t>(place), stops.size() - 2);
  Colour colour = unpacked(stops[below]);
  const Colour above = unpacked(stops[below + 1]);
  for (int i = 0; i < 3; ++i) colour[i] = std::lround(std::lerp(colour[i], above[i], place - below));
  return colour;
}

Colour series_colour(int place) {
  return unpacked(place == kNeutral ? kGrey : kPalette[place % kPalette.size()]);
}

std::string hex(const Colour& colour) {
  return fmt::format("#{:02x}{:02x}{:02x}", colour[0], colour[1], colour[2]);
}

Doubles dashes_of(const Series& series) {
  static const std::array<Doubles, kLineVariants> kPatterns{
      {{}, {4, 2.5}, {1, 2}, {5, 2, 1, 2}, {9, 2.5}, {4, 2, 1, 2, 1, 2}}};
  return kPatterns[series.variant == 0 && series.dashed ? 1 : series.variant % kLineVariants];
}

int shape_of(const Series& series) { return series.mark == Mark::points ? series.variant % 4 : 0; }

std::string full_name(const Series& series) {
  return series.run + (series.run.empty() || series.name.empty() ? "" : ": ") + series.name;
}

std::size_t columns_of(const Figure& figure) {
  if (figure.columns > 0) return figure.columns;
  return figure.panels.size() == 4 ? 2 : std::min<std::size_t>(figure.panels.size(), 3);
}

std::vector<Series> legend_of(const Figure& figure) {
  std::vector<Series> legend;
  const auto add = [&](Series entry) {
    const auto same = [&](const Series& other) { return other.name == entry.name; };
    if (!entry.name.empty() && std::none_of(legend.begin(), legend.end(), same)) {
      legend.push_back(std::move(entry));
    }
  };
  for (const Panel& panel : figure.panels) {
    const bool has_lines = std::ranges::any_of(panel.series, [](const Series& series) {
      return series.mark == Mark::line || series.mark == Mark::joined_points;
    });
    for (const Series& series : panel.series)
      add({.mark = has_lines ? Mark::line : Mark::points, .name = series.run, .colour = series.colour});
  }
  for (const Panel& panel : figure.panels) {
    add({.name = panel.overlay_name, .colour = kNeutral, .dashed = true});
    for (const Series& series : panel.series) {
      add({.mark = series.mark,
           .name = series.name,
           .colour = series.run.empty() ? series.colour : kNeutral,
           .dashed = series.dashed,
           .variant = series.variant});
    }
  }
  return legend;
}

std::string number(double value, int digits) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "infinity" : "-infinity";
  if (value == 0) return "0";
  const std::string scientific = fmt::format("{:.{}e}", value, digits - 1);
  const std::size_t e = scientific.find('e');
  const int exponent = std::stoi(scientific.substr(e + 1));
  if (exponent >= -4 && exponent < 6) return fmt::format("{}", std::strtod(scientific.c_str(), nullptr));
  return fmt::format("{}e{}", std::stod(scientific.substr(0, e)), exponent);
}

std::size_t text_width(std::string_view text) {
  return std::count_if(text.begin(), text.end(), starts_character);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], text_width(row[i]));
  }
  std::string table;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += "  " + row[i] + std::string(widths[i] - text_width(row[i]), ' ');
    table += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return table;
}

std::string shortened(std::string_view text, std::size_t width) {
  const std::size_t length = text_width(text);
  if (length <= width) return std::string(text);
  const std::size_t head = width / 3;
  return fmt::format("{}…{}", text.substr(0, offset_of(text, head)),
                     text.substr(offset_of(text, length - (width - head - 1))));
}

std::string printable(std::string_view text) {
  std::string result = boost::locale::conv::utf_to_utf<char>(text.data(), text.data() + text.size());
  std::replace_if(
      result.begin(), result.end(), [](unsigned char byte) { return byte < ' ' || byte == 127; }, ' ');
  return result;
}

std::vector<std::string> wrapped(std::string_view text, std::size_t width) {
  std::vector<std::string> lines;
  while (text_width(text) > width) {
    const std::size_t limit = offset_of(text, width);
    const std::size_t space = text.rfind(' ', limit);
    const bool at_space = space != std::string_view::npos && space > 0;
    lines.emplace_back(text.substr(0, at_space ? space : limit));
    text.remove_prefix(at_space ? space + 1 : limit);
  }
  lines.emplace_back(text);
  return lines;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string markup_escaped(std::string_view text) {
  return replaced(replaced(replaced(replaced(printable(text), "&", "&amp;"), "<", "&lt;"), ">", "&gt;"), "\"",
                  "&quot;");
}

}  // namespace lossland::figures
