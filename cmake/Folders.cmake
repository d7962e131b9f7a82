# With CMAKE_UNITY_BUILD, the sources are compiled as one file, so that their headers are read once. Names in their
# anonymous namespaces must then differ. Clang's analyzer looks into such a file only if it has this word in its name.
function(roundel_unify group)
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP UnifiedSource_${group})
endfunction()

# Makes the current folder the static library roundel_<folder>, from every .cc file below it. With PART, it makes
# roundel_<folder>_<part> of that subfolder alone.
#
# Headers are included as "<folder>/name.h". The include path holds a link to the library's own folder, never the
# repository's root, so a target sees only the folders that it links and a wrong include fails the build.
#
# The sources of each subfolder are unified, except those that match APART.
#
#   roundel_add_folder([PART subfolder] [EXCLUDE regex] [APART regex])
function(roundel_add_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "PART;EXCLUDE;APART" "")
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  if(arg_PART)
    string(APPEND folder /${arg_PART})
  endif()
  string(REPLACE / _ library ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  set(view ${PROJECT_BINARY_DIR}/views/${library})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  add_library(roundel_${library} STATIC ${sources})
  target_include_directories(roundel_${library} PUBLIC ${view})
  if(arg_APART)
    list(FILTER sources EXCLUDE REGEX ${arg_APART})
  endif()
  foreach(source ${sources})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} OUTPUT_VARIABLE name)
    string(REGEX MATCH "^([a-z_]+)/" found ${name})
    roundel_unify("${CMAKE_MATCH_1}" ${source})
  endforeach()
endfunction()

# CMake would otherwise unify every target, in batches that shift whenever a file is added.
function(roundel_unify_only_groups folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  set_property(TARGET ${targets} PROPERTY UNITY_BUILD_MODE GROUP)
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner ${folders})
    roundel_unify_only_groups(${inner})
  endforeach()
endfunction()
