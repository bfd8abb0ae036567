if(LAYERWATT_SANITIZE)
  target_compile_options(layerwatt_energy PRIVATE -Og)  # Eigen is too slow without inlining.
endif()
