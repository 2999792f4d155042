#pragma once

#include "analysis/alignment/align.hpp"
#include "analysis/paths/path_scores.hpp"
#include "tools/commands/command.hpp"

// What the commands that take --to share: the other models, aligned or not, and the report of a path.
namespace lossland {

Option align_option();
Option repair_option();
Option method_option();

// For a command's `prepare`. Refuses --align, --repair or --method where they have nothing to work on.
void settle_alignment_options(Settings& settings);
// Repair restores what imperfect correlation takes away, and gains most where that correlation is highest.
void match_activations_by_default(Settings& settings);
// Refuses any other number of --to than one.
void require_one_partner(const Settings& settings, std::string_view command);
// Stored statistics describe one model only, so paths re-estimate them unless the user says otherwise.
void recompute_by_default(Settings& settings);

// The problem at what a --to names: a model, or for a formula a point.
Problem partner_of(const Context& context, const std::string& name);
// Aligning and repairing need one. Formulas lack it, and so do models that PyTorch computes.
inline bool has_graph(const Problem& problem) {
  return problem.is_network() && problem.weights().model->graph;
}
// The problem's architecture on its samples, or on random inputs if it has no data.
Probe probe_of(const Problem& problem);
// `other` is the model of the --to at this place.
Alignment align_to_model(const Context& context, const Problem& other, const Probe& probe, Index place = 0);
// What each --to names, aligned if --align is given.
std::vector<Problem> partners_of(const Context& context);

// Of reading the models of --to and, if it `aligns`, of aligning them. They stay as its result.
Needs partners_needs(const Context& context, bool aligns);
// Of scoring repaired points.
Needs repaired_path_needs(const Problem& problem);

// Makes the task repair each point between the problem's model and the others. The problem must outlive it.
void repair_between(SliceTask& task, const Problem& problem, const std::vector<Problem>& others,
                    const Probe& probe);

// "groups", the distances, and the lists of what moves and what does not.
Report report_of(const Alignment& alignment);
// "name", "t", "loss", "accuracy" and "barrier", and the last three with "test_" before them.
Report report_of(const PathScores& path);

}  // namespace lossland
