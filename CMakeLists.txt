# The Makefile is authoritative. This builds the same sources, for IDEs and CTest.
cmake_minimum_required(VERSION 3.20)
project(scd2 LANGUAGES CXX)
include(CTest)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Type of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(NOT "$ENV{CI}" STREQUAL "")
  add_compile_options(-Werror)
endif()

find_program(PG_CONFIG NAMES $ENV{PG_CONFIG} pg_config REQUIRED DOC "pg_config of the server to build for")
foreach(item bindir cppflags includedir-server pkglibdir sharedir)
  execute_process(COMMAND ${PG_CONFIG} --${item} OUTPUT_VARIABLE pg_${item}
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()
separate_arguments(pg_cppflags UNIX_COMMAND "${pg_cppflags}")
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(scd2 MODULE ${sources})
set_target_properties(scd2 PROPERTIES PREFIX "")
target_precompile_headers(scd2 PRIVATE src/pg/server.h)
target_include_directories(scd2 PRIVATE src)
target_include_directories(scd2 SYSTEM PRIVATE ${pg_includedir-server} ${XXHASH_INCLUDE_DIR})
target_link_libraries(scd2 PRIVATE OpenSSL::Crypto)
target_compile_definitions(scd2 PRIVATE XXH_INLINE_ALL)
# The server's headers assume -fwrapv and -fno-strict-aliasing, which PGXS would supply.
target_compile_options(scd2 PRIVATE ${pg_cppflags} -fwrapv -fno-strict-aliasing -fno-exceptions -fno-rtti -fno-semantic-interposition)

file(GLOB script_parts CONFIGURE_DEPENDS install/*)
file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/install install/scd2--*.sql)
foreach(script ${scripts})
  add_custom_command(OUTPUT ${script} DEPENDS ${script_parts} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     COMMAND awk -f install/assemble.awk install/${script} >${PROJECT_BINARY_DIR}/${script})
  list(APPEND install_scripts ${PROJECT_BINARY_DIR}/${script})
endforeach()
add_custom_target(install_scripts ALL DEPENDS ${install_scripts})

install(TARGETS scd2 LIBRARY DESTINATION ${pg_pkglibdir})
install(FILES scd2.control ${install_scripts} DESTINATION ${pg_sharedir}/extension)

if(BUILD_TESTING)
  find_package(GTest REQUIRED)
  file(GLOB unit_tests CONFIGURE_DEPENDS test/unit/*.cpp src/rules/*.cpp)
  add_executable(unit ${unit_tests})
  target_include_directories(unit PRIVATE src)
  target_link_libraries(unit PRIVATE GTest::gtest_main)
  gtest_discover_tests(unit)

  file(GLOB regress_tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/sql sql/*.sql)
  list(TRANSFORM regress_tests REPLACE "\\.sql$" "")
  add_test(NAME regress
           COMMAND ${PROJECT_SOURCE_DIR}/scripts/sandbox --cmake-build ${PROJECT_BINARY_DIR}
                   ${pg_pkglibdir}/pgxs/src/test/regress/pg_regress --bindir=${pg_bindir}
                   --inputdir=${PROJECT_SOURCE_DIR} --dbname=contrib_regression
                   --load-extension=scd2 --encoding=UTF8 ${regress_tests})
  set_tests_properties(regress PROPERTIES ENVIRONMENT PG_CONFIG=${PG_CONFIG})
endif()
