lossland_library(lossland_analysis)
target_include_directories(lossland_analysis SYSTEM PRIVATE ${SPECTRA_INCLUDE_DIR})
target_link_libraries(lossland_analysis PUBLIC lossland_landscapes PRIVATE Boost::headers Eigen3::Eigen)

# Their loops are left to the compiler's vectoriser.
set_source_files_properties(solvers/assignment.cpp alignment/matching.cpp PROPERTIES COMPILE_OPTIONS -O3)
