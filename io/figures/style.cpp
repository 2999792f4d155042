#include "io/figures/style.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cmath>
#include <cstdlib>

namespace lossland::figures {
namespace {

constexpr std::array kViridis{0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c,
                              0x28ae80, 0x5ec962, 0xaddc30, 0xfde725};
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

Colour field_colour(double position) {
  const double place = position * (kViridis.size() - 1);
  const auto below = std::min(static_cast<std::size_t>(place), kViridis.size() - 2);
  Colour colour = unpacked(kViridis[below]);
  const Colour above = unpacked(kViridis[below + 1]);
  for (int i = 0; i < 3; ++i) colour[i] = std::lround(std::lerp(colour[i], above[i], place - below));
  return colour;
}

Colour series_colour(int place) {
  return unpacked(place == kNeutral ? kGrey : kPalette[place % kPalette.size()]);
}

std::string hex(const Colour& colour) {
  return fmt::format("#{:02x}{:02x}{:02x}", colour[0], colour[1], colour[2]);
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
    add({.name = panel.overlay_name, .colour = kNeutral, .dashed = true});
    for (const Series& series : panel.series) {
      add({.mark = series.mark, .name = series.name, .colour = series.colour, .dashed = series.dashed});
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
