#pragma once

#include <span>
#include <string>

#include "io/figures/figure.hpp"

// The renderers. Each returns the bytes of a file.
namespace lossland::figures {

// One HTML file that needs no network.
std::string render_page(const Document& document);

// A GIF plays the series that have times.
enum class Picture { png, svg, pdf, gif };

// Several figures share one sheet. Runs gnuplot, and refuses with the install command if there is none.
std::string render_picture(std::span<const Figure> figures, Picture format);
std::string gnuplot_script(std::span<const Figure> figures, Picture format);

// VTK PolyData: each panel's field as a surface with its true values, and the series on it as lines.
// Refuses a figure without a field.
std::string render_vtp(const Figure& figure);

// One row per point, with every digit.
std::string render_csv(std::span<const Figure> figures);
// A quoted cell that no spreadsheet runs as a formula.
std::string csv_text(std::string text);

struct Terminal {
  int columns = 80;
  bool colour = true;
};

// A small picture of the figure's first panel.
std::string render_text(const Figure& figure, const Terminal& terminal);

}  // namespace lossland::figures
