# The programs in bench/, which look inside the executor: bench/NAME.c is the target bench_NAME.
if(QUANTRY_TESTS)
  foreach(name convs profile)
    add_executable(bench_${name} bench/${name}.c)
    target_link_libraries(bench_${name} quantry_core)
  endforeach()
endif()
